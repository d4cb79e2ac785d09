"""What a schedule file may say."""

from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import Literal

from warmcron.config.values import Dollars, Duration, Section


class Overlap(StrEnum):
    SKIP = "skip"
    QUEUE = "queue"
    REPLACE = "replace"


class CachePolicy(StrEnum):
    AUTO = "auto"
    FIXED = "fixed"
    OFF = "off"


class Limits(Section):
    model_calls: int = 64
    tool_calls: int = 256
    run_time: Duration = timedelta(hours=24)
    cost_usd: Dollars = Decimal(5)
    daily_usd: Dollars = Decimal(10)  # or cost_usd, if that is higher and this is unset
    monthly_usd: Dollars | None = None
    approval_wait: Duration | None = None


class Cache(Section):
    policy: CachePolicy = CachePolicy.AUTO


class ToolOptions(Section):
    """Settings of the built-in tools, under `[options]`."""

    shell_allow: tuple[str, ...] = ()  # commands that need no approval, such as "git status" or "git log *"
    fetch_hosts: tuple[str, ...] = ()  # empty means any public host
    web_max_uses: int = 5  # per request, for the server-side web_search and web_fetch
    deferred: tuple[str, ...] = ()  # tools or MCP servers that the model finds through tool search


class Schedule(Section):
    """One schedule with its defaults applied, its text files read and its paths absolute."""

    id: str
    cron: str | None = None
    every: Duration | None = None
    at: datetime | None = None
    timezone: str
    prompt: str
    system: str = ""
    model: str = "claude-sonnet-5-5"
    child_model: str | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    # A number is a manual thinking budget in tokens.
    thinking: Literal["adaptive", "between_tools", "disabled"] | int | None = None
    max_tokens: int = 16000
    tools: tuple[str, ...] = ()
    skills: tuple[Path, ...] = ()  # folders that each hold a SKILL.md
    options: ToolOptions = ToolOptions()
    workspace: Path
    enabled: bool = True
    overlap: Overlap = Overlap.SKIP
    catch_up: Duration | None = None
    gate: tuple[str, ...] = ()
    gate_secrets: tuple[str, ...] = ()
    only_on_change: bool = False  # run only when the gate's output differs from the last success's
    deliver: tuple[str, ...] = ()  # ${NAME} stays unexpanded, so that no secret is stored
    deadman: str | None = None  # likewise
    limits: Limits = Limits()
    cache: Cache = Cache()
