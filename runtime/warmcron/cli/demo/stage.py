"""Sets the demo up in a folder of its own, apart from all that is the user's."""

import os
import shutil
from pathlib import Path

from warmcron.cli.demo import samples
from warmcron.config.location import CONFIG_NAME
from warmcron.config.secret_files import FOLDER_VARIABLE
from warmcron.runs.definition import Catalog
from warmcron.runs.validation import load_catalog

KEY, ALERT_TOKEN = "simulated-key", "simulated-webhook-secret"
_CONFIG = Path(__file__).with_name("tour.toml")


def stage(root: Path, base_url: str) -> Catalog:
    """Write the demo's config and sample files into `root`, and load the config."""
    shutil.copyfile(_CONFIG, root / CONFIG_NAME)
    samples.write_files(root)
    return load_catalog(root / CONFIG_NAME, environment(base_url))


def environment(base_url: str) -> dict[str, str]:
    """The variables of a demo's daemon, with none of this machine's keys, settings or secret files."""
    return {
        **{name: os.environ[name] for name in ("PATH", "LANG", "TZ") if name in os.environ},
        FOLDER_VARIABLE: "off",
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": base_url,
        "ALERT_TOKEN": ALERT_TOKEN,
    }


def lines_of(schedule: str, *keys: str) -> tuple[str, ...]:
    """The lines of the demo's config that set these keys of a schedule."""
    table = _CONFIG.read_text(encoding="utf-8").partition(f"[schedules.{schedule}]")[2].partition("\n\n")[0]
    return tuple(line for line in table.splitlines() if line.partition(" = ")[0] in keys)
