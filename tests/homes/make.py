"""Makes a home and a backup for tests/e2e/upgrade.rs. README.md, beside this file, says when and how."""

import json
import shutil
import sqlite3
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The daemon's clock is moved to this day, so a test that forgets to move it too fails at once.
MADE_AT = 1_735_732_800
SHOP = """
CREATE TABLE orders (id integer PRIMARY KEY, status text NOT NULL);
INSERT INTO orders VALUES (1, 'pending'), (2, 'paid'), (3, 'paid');
"""


def gaterook(*arguments, stdin=""):
    command = [programs / "gaterook", *arguments, "--home", "home", "--passphrase-file", "passphrase", "--json"]
    return json.loads(subprocess.check_output(command, input=stdin, text=True, **surroundings))


@contextmanager
def daemon():
    command = [programs / "gaterookd", "--home", "home", "--listen", "127.0.0.1:0", "--passphrase-file", "passphrase"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **surroundings) as process:
        try:
            next(line for line in process.stderr if "serving" in line)
            yield
        finally:
            process.terminate()


def call(tool, **arguments):
    opening = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "fixture", "version": "1"}}
    command = [programs / "gaterook", "bridge", "--client", "agent", "--home", "home"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **surroundings) as bridge:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=bridge.stdin, flush=True)

        def request(number, method, params):
            send(id=number, method=method, params=params)
            return next(answer for answer in map(json.loads, bridge.stdout) if answer.get("id") == number)["result"]

        request(1, "initialize", opening)
        send(method="notifications/initialized")
        return json.loads(request(2, "tools/call", {"name": tool, "arguments": arguments})["content"][0]["text"])


programs, target = Path(sys.argv[1]).resolve(), HERE / sys.argv[2]
target.mkdir()
with tempfile.TemporaryDirectory() as directory:
    work = Path(directory)
    subprocess.check_call(["cc", "-shared", "-fPIC", "-o", work / "faults.so", HERE / "../servers/faults.c", "-ldl"])
    (work / "faults").write_bytes(struct.pack("3q", 0, MADE_AT - int(time.time()), 0))
    (work / "passphrase").write_text("the operator's own passphrase")
    surroundings = {"cwd": work, "env": {"LD_PRELOAD": work / "faults.so", "FAULTS": work / "faults", "HOME": work}}
    with closing(sqlite3.connect(work / "shop.db")) as shop:
        shop.executescript(SHOP)

    gaterook("init", "--no-keyring")
    with daemon():
        gaterook("secret", "set", "spare", stdin="spare-canary")
        gaterook("config", "apply", HERE / "gaterook.toml", "--yes")
        gaterook("client", "add", "agent", "--endpoint", "debug")
        call("sql_query", sql="SELECT * FROM orders")
        done = call("sql_execute", sql="UPDATE orders SET status = 'shipped' WHERE id = 1", note="ship")["handle"]
        gaterook("approval", "approve", done, "--yes")
        waiting = call("sql_execute", sql="DELETE FROM orders WHERE id = 3", note="tidy")["handle"]
    code = gaterook("key", "rotate", "--yes")["recovery_code"]
    with daemon():
        facts = {"made_at": MADE_AT, "recovery_code": code, "done": done, "waiting": waiting}
        facts |= {"config": gaterook("config", "export"), "secrets": gaterook("secret", "list")}
        facts["audit"] = gaterook("audit", "list", "--limit", "999")
        gaterook("backup", "create", "state.backup")

    shutil.copytree(work / "home", target / "home", ignore=shutil.ignore_patterns("daemon.lock"))
    for name in ["shop.db", "state.backup"]:
        shutil.copy(work / name, target)
    (target / "facts.json").write_text(json.dumps(facts, separators=(",", ":")) + "\n")
