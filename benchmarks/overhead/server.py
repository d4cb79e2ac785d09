"""A Messages API that does as little as it can. The path gives its replies' number, length and pace."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from benchmarks.overhead.scenario import MODEL, TOOL_NAMES


def _events(turn: int, is_last: bool, prompt_bytes: int, text_deltas: int) -> Iterator[dict[str, Any]]:
    usage = {"input_tokens": 3, "cache_read_input_tokens": prompt_bytes // 4, "output_tokens": 1}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    yield {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for _ in range(text_deltas):
        yield {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "text_delta", "text": "On to the next. "},
        }
    yield {"type": "content_block_stop", "index": 0}
    if not is_last:
        call = {"type": "tool_use", "id": f"toolu_{turn}", "name": TOOL_NAMES[turn % 30], "input": {}}
        yield {"type": "content_block_start", "index": 1, "content_block": call}
        for piece in ('{"num', 'ber": ', f"{turn}}}"):
            delta = {"type": "input_json_delta", "partial_json": piece}
            yield {"type": "content_block_delta", "index": 1, "delta": delta}
        yield {"type": "content_block_stop", "index": 1}
    delta = {"stop_reason": "end_turn" if is_last else "tool_use", "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 120}}
    yield {"type": "message_stop"}


async def messages(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    turn, pause = body.count(b'"tool_use_id"'), float(request.match_info["pause"])
    is_last = turn + 1 >= int(request.match_info["calls"])
    events = _events(turn, is_last, len(body), int(request.match_info["deltas"]))
    lines = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for line in lines[:-1] if pause else ():
        await response.write(line)
        await asyncio.sleep(pause)
    await response.write_eof(lines[-1] if pause else b"".join(lines))
    return response


async def _serve() -> None:
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{calls}/{deltas}/{pause}/v1/messages", messages)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve())
