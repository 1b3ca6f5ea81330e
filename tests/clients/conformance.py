"""What the conformance suite runs as its client: an operator who adds its server, signs in when asked, and calls each tool.

GATEROOK holds the command, with its home and passphrase. Called with --browse, this is the browser.
"""

import fcntl
import json
import os
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

NAME = f"c{os.getpid()}"
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def gaterook(*arguments: str) -> subprocess.CompletedProcess[str]:
    ran = subprocess.run(
        [*shlex.split(os.environ["GATEROOK"]), *arguments], capture_output=True, text=True, check=False
    )
    print(arguments, ran.stdout[:500], ran.stderr[-500:], file=sys.stderr)
    return ran


def example(pin: dict[str, str]) -> dict[str, object]:
    schema = json.loads(pin["definition"])["inputSchema"]
    return {name: "a" if schema["properties"][name]["type"] == "string" else 1 for name in schema.get("required", [])}


def use_every_tool() -> bool:
    """False if the server wants a sign-in."""
    if gaterook("mcp", "review", NAME, "--reads", "*").returncode != 0:
        return False
    tools = json.loads(gaterook("connection", "show", NAME, "--json").stdout)["mcp"]["tools"]
    calls = CONTEXT.get("toolCalls", [{"name": name, "arguments": example(pin)} for name, pin in tools.items()])
    answers = [gaterook("call", NAME, call["name"].replace("-", "_"), json.dumps(call["arguments"])) for call in calls]
    return all("mcp login" not in answer.stdout for answer in answers)


def main(url: str, directory: Path) -> None:
    client = "client_metadata_url = 'https://conformance-test.local/client-metadata.json'"
    secret = ""
    if "client_secret" in CONTEXT:
        client, secret = f"client_id = '{CONTEXT['client_id']}'", f"password = '{CONTEXT['client_secret']}'"
    (directory / "c.toml").write_text(
        f"[endpoints.{NAME}]\nenv = 'dev'\nconnections = ['{NAME}']\n"
        f"[connections.{NAME}]\nkind = 'mcp'\nurl = '{url}'\nenv = 'dev'\n{secret}\nmcp = {{ prefix = '', {client} }}"
    )
    browser = directory / "browser"
    browser.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, __file__])} --browse "$1"')
    browser.chmod(0o700)
    os.environ["BROWSER"] = str(browser)
    gaterook("config", "apply", str(directory / "c.toml")).check_returncode()
    for _ in range(3):
        if use_every_tool() or gaterook("mcp", "login", NAME).returncode != 0:
            return
    use_every_tool()


if sys.argv[1] == "--browse":
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[2]).read()
else:
    # The suite runs its scenarios at once, and an edit of the set-up is refused if another came between.
    with Path(__file__).open() as lock, tempfile.TemporaryDirectory() as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        main(sys.argv[1], Path(scratch))
        # Its server waits for every link to close.
        gaterook("connection", "remove", NAME)
