"""Reads back what an occurrence was shown of its memory, its gate's output and its sources."""

import re
from dataclasses import dataclass
from itertools import takewhile

from warmcron.context.transcript import Message
from warmcron.runs import prompts
from warmcron.store.records import StoredMessage
from warmcron.store.transaction import Tx

# Quoted data cannot close its tag, so a tag inside other data is never taken for a paragraph.
_PARAGRAPH = re.compile(r"<(?P<tag>\w+)>\n(?P<data>.*?)\n</(?P=tag)>|[^\n]+", re.DOTALL)
_NEWS = ("<source>\n", "[warmcron: ")


@dataclass(frozen=True)
class Briefing:
    """The parts of a first message that `opening.first_message` takes under these names."""

    memory: str
    gate_output: str
    news: str


def briefing_of(tx: Tx, session_id: str | None) -> Briefing | None:
    """What a session's first message held, or None if it never had one or has been pruned."""
    if not (text := after_the_prompt(tx, session_id)):
        return None
    paragraphs = list(_PARAGRAPH.finditer(text))
    quoted = {each["tag"]: each["data"] for each in paragraphs}
    news = _news_in([each[0] for each in paragraphs])
    return Briefing(quoted.get("memory", ""), quoted.get("gate_output", ""), news)


def after_the_prompt(tx: Tx, session_id: str | None) -> str:
    """The part of a session's first message that varies from one occurrence to the next."""
    rows = tx.find_by(StoredMessage, session_id=session_id, epoch=0, position=0) if session_id else []
    return "".join(Message.from_stored(row.role, row.body).parsed()[-1]["text"] for row in rows)


def _news_in(paragraphs: list[str]) -> str:
    for at, lead in enumerate(paragraphs):
        if lead.startswith(prompts.SOURCES_READ):
            return "\n\n".join([lead, *takewhile(lambda each: each.startswith(_NEWS), paragraphs[at + 1 :])])
    return ""
