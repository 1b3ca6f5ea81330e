"""As much of a kubelet as the API server needs for pod logs. Its arguments are a port and a directory.

The directory has a certificate, and a file NAMESPACE.POD.CONTAINER[.previous] for each log, whose lines start with a time.
"""

import ssl
import sys
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

DIRECTORY = Path(sys.argv[2])


def parse(time: str) -> datetime:
    return datetime.fromisoformat(time[:19]).replace(tzinfo=UTC)


class Kubelet(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        name = url.path.removeprefix("/containerLogs/").replace("/", ".")
        file = DIRECTORY / (name + (".previous" if query.get("previous") == "true" else ""))
        if not file.exists():
            self.answer(400, b"previous terminated container not found")
            return
        lines = file.read_bytes().splitlines(keepends=True)
        if "tailLines" in query:
            lines = lines[-int(query["tailLines"]) :]
        since = parse(query.get("sinceTime", "1970-01-01T00:00:00"))
        if "sinceSeconds" in query:
            since = datetime.now(UTC) - timedelta(seconds=int(query["sinceSeconds"]))
        lines = [line for line in lines if parse(line[:19].decode()) >= since]
        if query.get("timestamps") != "true":
            lines = [line.partition(b" ")[2] for line in lines]
        self.answer(200, b"".join(lines))

    def answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(DIRECTORY / "server.crt", DIRECTORY / "server.key")
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Kubelet)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
