"""A small MCP server that starts at once. It lists its tools one a page, in an order set by its argument.

Where its folder has a replies.json, the replies there, by method or by tool, take the place of its own.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HINTS = {"look": {"readOnlyHint": True}, "set.flag": {"idempotentHint": True}}
NAMES = ["look", "set.flag", "env", "hang", "crash", "fail"]


def listing(cursor):
    step = -1 if "backwards" in sys.argv else 1
    index = 1 if cursor == "" and "empty-is-second" in sys.argv else int(cursor or 0)
    name = NAMES[::step][index]
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in "ab"[::step]}}
    tool = {"name": name, "inputSchema": schema, "annotations": HINTS.get(name, {})}
    if "mistyped" in sys.argv:
        tool["outputSchema"] = {"type": "object", "required": ["count"]}
    is_last = index + 1 == len(NAMES)
    if ("empty-is-second" in sys.argv and index == 0) or (is_last and "empty-is-last" in sys.argv[-1]):
        return {"tools": [tool], "nextCursor": ""}
    return {"tools": [tool]} | ({} if is_last else {"nextCursor": str(index + 1)})


def call(name, pids):
    if name == "hang":
        Path("pids").write_text(f"{pids}\n")
        time.sleep(600)
    if name == "crash":
        os._exit(1)
    text = {"look": pids, "env": json.dumps(dict(os.environ))}.get(name, name)
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def answer(method, params, pids, replies=()):
    replies = dict(replies)
    if method == "initialize":
        info = {"name": "small", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        return {"result": result | replies.get(method, {})}
    if method == "tools/list" and method in replies:
        return {"result": {"tools": replies[method]}}
    if method == "tools/call" and "tools/list" in replies:
        echo = {"result": {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}}
        return replies.get(params["name"], echo)
    if params.get("cursor") == "" and "empty-is-last-and-refused" in sys.argv:
        return {"error": {"code": -32602, "message": "Invalid cursor"}}
    if method == "tools/list":
        return {"result": listing(params.get("cursor"))}
    if method == "tools/call":
        return {"result": call(params["name"], pids)}
    return {"error": {"code": -32601, "message": "Method not found"}}


def main():
    if Path("down").exists():
        sys.exit("The database is away.")
    print("A banner that is not JSON.")
    helper = subprocess.Popen(["sleep", "600"])
    pids = f"{os.getppid()} {os.getpid()} {helper.pid}"
    replies = json.loads(Path("replies.json").read_text()) if Path("replies.json").exists() else {}
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params") or {}, pids, replies)
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
    if "saves" in sys.argv:
        Path("saved").touch()


if __name__ == "__main__":
    main()
