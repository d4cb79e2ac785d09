"""Lists a schedule's tools for a command that only looks."""

from collections.abc import Sequence

from warmcron.clock import Clock
from warmcron.errors import UsageError, WarmcronError
from warmcron.runs.definition import Catalog
from warmcron.tools.kit import Kit
from warmcron.tools.tool import Tool
from warmcron.tools.toolbox import Toolbox


def open_toolbox(catalog: Catalog) -> Toolbox:
    return Toolbox(lambda: catalog.config.environment, Clock())


async def describe(toolbox: Toolbox, catalog: Catalog, kit: Kit) -> Sequence[Tool]:
    try:
        return await toolbox.describe(kit)
    except WarmcronError as error:
        raise UsageError(catalog.mask(str(error))) from None
