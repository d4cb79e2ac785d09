"""The loop from the SDK's own documentation: typed streaming, automatic caching, and nothing stored."""

import asyncio
from typing import Any

import anthropic

from benchmarks.overhead import scenario

SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
TOOLS: Any = [
    {"name": name, "description": scenario.TOOL_DESCRIPTION, "input_schema": SCHEMA}
    for name in scenario.TOOL_NAMES
]


async def run(client: anthropic.AsyncAnthropic, task: scenario.Task) -> None:
    messages: Any = [{"role": "user", "content": scenario.PROMPT}]
    while True:
        async with client.messages.stream(
            model=scenario.MODEL,
            max_tokens=16000,
            system=scenario.SYSTEM,
            tools=TOOLS,
            messages=messages,
            cache_control={"type": "ephemeral"},
        ) as stream:
            reply = await stream.get_final_message()
        task.mark()
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": scenario.record(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            return
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


async def main(task: scenario.Task) -> None:
    async with anthropic.AsyncAnthropic(api_key=scenario.KEY, base_url=task.url) as client:
        if task.together:
            await asyncio.gather(*(run(client, task) for _ in range(task.runs)))
        else:
            for _ in range(task.runs):
                await run(client, task)
    task.report()


if __name__ == "__main__":
    asyncio.run(main(scenario.Task.given()))
