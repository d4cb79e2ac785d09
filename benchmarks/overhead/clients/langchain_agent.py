"""LangChain's agent with its SQLite checkpointer, streaming."""

import asyncio
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.overhead import scenario


async def main(task: scenario.Task, folder: Path) -> None:
    async def lookup(number: int) -> str:
        task.mark()
        return scenario.record(number)

    tools = [
        StructuredTool.from_function(coroutine=lookup, name=name, description=scenario.TOOL_DESCRIPTION)
        for name in scenario.TOOL_NAMES
    ]
    model = ChatAnthropic(
        model=scenario.MODEL, api_key=scenario.KEY, base_url=task.url, max_tokens=16000, streaming=True
    )
    async with AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db")) as saver:
        agent = create_agent(model, tools, system_prompt=scenario.SYSTEM, checkpointer=saver)
        for run in range(task.runs):
            settings = {"configurable": {"thread_id": str(run)}, "recursion_limit": 1000}
            await agent.ainvoke({"messages": [("user", scenario.PROMPT)]}, settings)
            task.mark()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        given = scenario.Task.given()
        asyncio.run(main(given, Path(scratch)))
        given.report(stored_bytes=sum(path.stat().st_size for path in Path(scratch).iterdir()))
