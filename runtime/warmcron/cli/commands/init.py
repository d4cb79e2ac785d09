"""`warmcron init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from warmcron.cli.invocation import Invocation
from warmcron.config.location import CONFIG_NAME, DEFAULT_SCHEDULES_DIR, DEFAULT_STATE_DIR, DOTENV_NAME
from warmcron.errors import UsageError, WarmcronError

_CONFIG = """\
# Settings for all schedules. Each schedule is a file in schedules/.
# Put ANTHROPIC_API_KEY=... and other secrets in a .env file beside this one.

[runtime]
# Where failures, budget warnings and approval requests go: a webhook, or a mail or chat URL.
# notify = ["${OPS_CHAT_URL}"]

[budget] # for all schedules together
daily_usd = 5
monthly_usd = 50

[defaults] # any key of a schedule
model = "claude-sonnet-5-5"
deliver = ["file://reports"]
"""
_SCHEDULE = '''\
# Try it now with: warmcron run hello
cron = "0 9 * * 1-5" # weekdays at 09:00, local time; or every = "6h"
model = "claude-haiku-5-5"
tools = ["remember"] # others: fetch, read_file, search_files, shell, delegate

prompt = """
Teach me one useful, little-known thing about the Unix command line, in under 100 words.
Choose a topic that is not in your memory, and remember it.
"""

[limits]
cost_usd = 0.10 # for one run
'''
_IGNORED = (DOTENV_NAME, f"{DEFAULT_STATE_DIR}/", "workspaces/", "reports/")


def init_command(
    ctx: typer.Context,
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="Default: this folder.")] = None,
) -> None:
    """It never overwrites a file."""
    cli = Invocation(ctx)
    config = folder / CONFIG_NAME if folder else cli.config_file or Path(CONFIG_NAME)
    ignore = config.parent / ".gitignore"
    files = {config: _CONFIG, config.parent / DEFAULT_SCHEDULES_DIR / "hello.toml": _SCHEDULE}
    try:
        if taken := next((path for path in files if _is_there(path)), None):
            raise UsageError(f"{taken} already exists, so nothing was written. Name another folder.")
        if not _is_there(ignore):
            files[ignore] = "\n".join([*_IGNORED, ""])
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise WarmcronError(f"{error.filename} cannot be written: {error.strerror}.") from None
    if ignore not in files:
        cli.err.say(f"{ignore} was left as it is. Make sure that it lists: {' '.join(_IGNORED)}")
    if cli.json:
        cli.emit(*({"path": str(path)} for path in files))
    else:
        _print(cli, list(files), config)


def _is_there(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _print(cli: Invocation, written: list[Path], config: Path) -> None:
    for path in written:
        cli.out.say(f"Wrote {path}")
    program = "warmcron" if config.name == CONFIG_NAME else f"warmcron --config {shlex.quote(config.name)}"
    cli.out.say()
    cli.out.say(f"Put ANTHROPIC_API_KEY=... in {config.parent / DOTENV_NAME}, and then:")
    if config.parent != Path():
        cli.out.say(f"  cd {shlex.quote(str(config.parent))}")
    steps = {
        "check": "validate, and forecast the cost",
        "run hello": "run it once, now",
        "daemon": "run it on time",
    }
    for command, purpose in steps.items():
        cli.out.say(f"  {program} {command:<10}", (f" # {purpose}", "dim"))
