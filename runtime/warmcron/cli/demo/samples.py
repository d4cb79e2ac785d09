"""Made-up logs and tables for the demo's schedules to work on."""

from datetime import datetime, timedelta
from pathlib import Path

from warmcron.simulator.tokens import text_of

HANDBOOK_TOKENS = 3000
HICCUP = (
    "WARN  mailer: connection to the relay timed out, retrying",
    "ERROR mailer: receipt 5521 not sent at the first try",
    "INFO  mailer: receipt 5521 sent at the second try",
)
ROUTINE = tuple(f"INFO  web: GET /products/{n} answered 200" for n in range(500))
OUTAGE = (
    "INFO  deploy: version 2.14.0 is live",
    *(f"WARN  db: pool at {used} of 20 connections, 1 slow query in export_orders" for used in range(8, 21)),
    *(
        f"ERROR db: no free connection after 5s; POST /checkout answered 503 (order {n})"
        for n in range(811, 817)
    ),
)
ALERT = {"status": "firing", "alertname": "HighErrorRate", "service": "checkout"}

_FILES = {
    "handbook.txt": text_of(HANDBOOK_TOKENS),
    "usage/acme.csv": "mon,search,7200\nmon,export,900\ntue,search,4300\n",
    "usage/globex.csv": "mon,export,15000\ntue,export,6100\ntue,search,800\n",
    "usage/initech.csv": "mon,search,120\ntue,billing,180\n",
    "stock/levels.csv": "".join(f"item-{n},{5 + n % 40}\n" for n in range(200)),
}


def write_files(root: Path) -> None:
    for name, text in _FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def add_to_log(root: Path, lines: tuple[str, ...], now: datetime) -> None:
    log = root / "logs/app.log"
    log.parent.mkdir(exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        for age, line in zip(range(len(lines), 0, -1), lines, strict=True):
            file.write(f"{now - timedelta(seconds=age):%Y-%m-%d %H:%M:%S} {line}\n")
