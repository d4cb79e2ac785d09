"""Made-up logs and notes for the examples to work on."""

from datetime import date, datetime, timedelta
from pathlib import Path

from warmcron.cli.demo.stage import LOG, WEEKLY_NOTES, WORKSPACES

HICCUP = (
    "WARN  mailer: connection to the relay timed out, retrying",
    "ERROR mailer: receipt 5521 not sent at the first try",
    "INFO  mailer: receipt 5521 sent at the second try",
)
OUTAGE = (
    "INFO  deploy: version 2.14.0 is live",
    *(f"WARN  db: pool at {used} of 20 connections, 1 slow query in export_orders" for used in range(8, 21)),
    *(
        f"ERROR db: no free connection after 5s; POST /checkout answered 503 (order {n})"
        for n in range(811, 817)
    ),
)


def add_to_log(root: Path, lines: tuple[str, ...], now: datetime) -> None:
    log = root / LOG
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        for age, line in zip(range(len(lines), 0, -1), lines, strict=True):
            file.write(f"{now - timedelta(seconds=age):%Y-%m-%d %H:%M:%S} {line}\n")


def write_notes(root: Path, today: date) -> None:
    notes = {
        "billing/invoices.md": (
            "Decided: invoices move to the new numbering in one step.",
            "Open: ask the accountant about credit notes.",
            f"Deadline: {today + timedelta(days=12)} for the switch.",
        ),
        "search/relevance.md": (
            "Decided: keep the current ranking, and add synonyms.",
            "Open: collect the fifty commonest queries with no result.",
        ),
        "hiring/backend.md": ("Decided: drop the take-home task.", "Open: book two final interviews."),
    }
    for name, lines in notes.items():
        note = root / WORKSPACES[WEEKLY_NOTES] / name
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text("\n".join([f"# {note.stem.capitalize()}", *lines, ""]), encoding="utf-8")
