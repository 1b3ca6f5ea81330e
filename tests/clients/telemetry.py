"""Reads what the daemon exports with the official decoders, which fail on anything malformed.

Usage: telemetry.py logs FILE         FILE has an OTLP/JSON request a line; prints each log record as JSON
       telemetry.py metrics FILE      FILE is a Prometheus page; prints its samples as one JSON object
       telemetry.py collect CERT KEY  prints a port, and then the log records of one request over TLS
"""

import base64
import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseDict  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from prometheus_client.parser import text_string_to_metric_families


def as_protobuf_json(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP's JSON is stricter than Protobuf's about keys and enums, and has ids in hex."""
    assert not any("_" in key for key in fields), fields
    assert isinstance(fields.get("severityNumber", 0), int), fields
    if "traceId" in fields:
        fields["traceId"] = base64.b64encode(bytes.fromhex(fields["traceId"])).decode()
    return fields


def print_logs(body: bytes) -> None:
    request = ParseDict(json.loads(body, object_hook=as_protobuf_json), ExportLogsServiceRequest())
    for resource in request.resource_logs:
        for log in (log for scope in resource.scope_logs for log in scope.log_records):
            pairs = [*resource.resource.attributes, *log.attributes]
            found = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}
            assert len(found) == len(pairs) and log.time_unix_nano > 0, log
            own = {"body": log.body.string_value, "trace": log.trace_id.hex(), "severity": log.severity_number}
            print(json.dumps(found | own))


def print_metrics(page: str) -> None:
    samples = {}
    for family in text_string_to_metric_families(page):
        assert family.type != "unknown" and family.documentation, family
        for sample in family.samples:
            key = " ".join([sample.name, *sample.labels.values()])
            assert key not in samples, key
            samples[key] = sample.value
    print(json.dumps(samples))


class Collector(BaseHTTPRequestHandler):
    is_done = False

    def do_POST(self) -> None:
        print_logs(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()
        Collector.is_done = True


def collect(certificate: str, key: str) -> None:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    server = HTTPServer(("127.0.0.1", 0), Collector)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.timeout = 60
    server.handle_timeout = lambda: sys.exit("nothing was exported")  # type: ignore[method-assign]
    print(server.server_port, flush=True)
    while not Collector.is_done:
        server.handle_request()


match sys.argv[1:]:
    case ["logs", file]:
        for line in Path(file).read_bytes().splitlines():
            print_logs(line)
    case ["metrics", file]:
        print_metrics(Path(file).read_text())
    case ["collect", certificate, key]:
        collect(certificate, key)
    case _:
        sys.exit(__doc__)
