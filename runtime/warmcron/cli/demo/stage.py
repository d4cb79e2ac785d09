"""Sets the examples up in a folder of their own, apart from all that is the user's."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import warmcron
from warmcron.config.location import CONFIG_NAME, DEFAULT_SCHEDULES_DIR, DEFAULT_STATE_DIR
from warmcron.config.schedule import Schedule
from warmcron.runs.definition import Catalog
from warmcron.runs.validation import load_catalog

LOG_WATCH, WEEKLY_NOTES, DISK_WATCH = "log-watch", "weekly-notes", "disk-watch"
WORKSPACES = {LOG_WATCH: "workspaces/logs", WEEKLY_NOTES: "workspaces/notes", DISK_WATCH: "workspaces/disk"}
LOG = f"{WORKSPACES[LOG_WATCH]}/app.log"
KEY = "simulated-key"


def examples() -> Path:
    """The folder with the examples: inside the package in a wheel, and at the top of a checkout."""
    package = Path(warmcron.__file__).parent
    return package / "examples" if (package / "examples").is_dir() else package.parents[1]


def stage(root: Path, base_url: str) -> Catalog:
    """Copy into `root` the examples that need no account, server or network, and load them.

    None of them fires by itself.
    """
    source, folder = examples(), DEFAULT_SCHEDULES_DIR
    shutil.copyfile(source / CONFIG_NAME, root / CONFIG_NAME)
    shutil.copytree(source / folder / "scripts", root / folder / "scripts")
    for name in WORKSPACES:
        shutil.copyfile(source / folder / f"{name}.toml", root / folder / f"{name}.toml")

    # In a checkout the examples may have become someone's real config, so whatever points outside is reset.
    environ = {
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": base_url,
        "WARMCRON_RUNTIME__STATE_DIR": str(DEFAULT_STATE_DIR),
        "WARMCRON_RUNTIME__SCHEDULES_DIR": str(folder),
        "WARMCRON_RUNTIME__NOTIFY": "[]",
        "WARMCRON_DEFAULTS__MODEL": Schedule.model_fields["model"].default,
        "WARMCRON_DEFAULTS__DELIVER": '["file://reports"]',
        **{name: os.environ[name] for name in ("PATH", "LANG", "TZ") if name in os.environ},
    }
    config = load_catalog(root / CONFIG_NAME, environ).config
    schedules = {name: _confined(config.schedules[name], config.root) for name in WORKSPACES}
    runtime = config.settings.runtime.model_copy(update={"database_url": None})
    settings = config.settings.model_copy(update={"runtime": runtime, "models": {}})
    return Catalog(replace(config, settings=settings, schedules=schedules))


def _confined(schedule: Schedule, root: Path) -> Schedule:
    sources = tuple(
        each.model_copy(update={"url": f"file://{LOG}"}) if each.url else each
        for each in schedule.sources[:1]
    )
    inside = {"workspace": root / WORKSPACES[schedule.id], "sources": sources, "deliver": ("file://reports",)}
    return schedule.model_copy(update={**inside, "deadman": None, "enabled": False})
