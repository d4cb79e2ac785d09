"""Lists a schedule's tools for a command that only looks."""

from collections.abc import Sequence

from warmcron.clock import Clock
from warmcron.errors import UsageError, WarmcronError
from warmcron.runs.definition import Catalog
from warmcron.tools.tool import Tool
from warmcron.tools.toolbox import Toolbox
from warmcron.tools.toolset import Toolset


def open_toolbox(catalog: Catalog) -> Toolbox:
    return Toolbox(lambda: catalog.config.environment, Clock())


async def describe(toolbox: Toolbox, catalog: Catalog, toolset: Toolset) -> Sequence[Tool]:
    """List a toolset's tools, masked. Raises UsageError if a run would leave out a declared tool."""
    try:
        tools = [tool.masked(catalog.mask) for tool in await toolbox.describe(toolset)]
    except WarmcronError as error:
        raise UsageError(catalog.mask(str(error))) from None
    for tool in tools:
        if tool.left_out and tool.name in toolset.declared:
            raise UsageError(f"The tool {tool.name} cannot be used: {tool.left_out}.")
    return tools
