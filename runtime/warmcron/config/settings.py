"""What config.toml may say."""

from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from warmcron.config.values import Dollars, Duration, Section


class Runtime(Section):
    state_dir: Path = Path(".warmcron")
    schedules_dir: Path = Path("schedules")
    max_concurrent_runs: int = 16
    notify: tuple[str, ...] = ()
    shutdown_grace: Duration = timedelta(seconds=20)
    retention: Duration = timedelta(days=30)


class Context(Section):
    system: str = ""


class Budget(Section):
    daily_usd: Dollars = Decimal(25)
    monthly_usd: Dollars = Decimal(250)
    timezone: str = "UTC"  # whose days and months; the host's zone unless set


class Delegation(Section):
    max_depth: int = 1
    child_wall_seconds: int = 900
    child_model_calls: int = 12


class ModelOverlay(Section):
    """Adds a model to the registry, or overrides the given facts of a built-in one."""

    input_per_mtok: Dollars | None = None
    output_per_mtok: Dollars | None = None
    cache_read_per_mtok: Dollars | None = None
    cache_write_per_mtok: Dollars | None = None
    cache_write_1h_per_mtok: Dollars | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    min_cacheable_tokens: int | None = None


class DeclaredTool(Section):
    """A `[tools.NAME]` table. Exactly one of command, python and device is set."""

    description: str = ""
    command: tuple[str, ...] = ()
    python: str | None = None
    device: bool = False
    parameters: dict[str, dict[str, Any]] = {}
    approval: bool = False
    idempotent: bool = False
    read_only: bool = False
    timeout: Duration = timedelta(minutes=5)
    secrets: tuple[str, ...] = ()


class McpServer(Section):
    """An `[mcp.NAME]` table. Exactly one of command and url is set."""

    command: tuple[str, ...] = ()
    url: str | None = None
    headers: dict[str, str] = {}  # ${NAME} stays unexpanded
    secrets: tuple[str, ...] = ()
    approval: bool = False
    timeout: Duration = timedelta(minutes=5)


class Web(Section):
    enabled: bool = True
    listen: str = "127.0.0.1:8477"


class Settings(Section):
    runtime: Runtime = Runtime()
    context: Context = Context()
    budget: Budget = Budget()
    delegation: Delegation = Delegation()
    models: dict[str, ModelOverlay] = {}
    tools: dict[str, DeclaredTool] = {}
    mcp: dict[str, McpServer] = {}
    web: Web = Web()
