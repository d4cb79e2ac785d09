"""Lays out a page's parts for the model: its main content first, and a note on what does not fit."""

import re
from dataclasses import dataclass
from enum import StrEnum

# The appendix fills a page up to this size, since every later request pays for what the model was shown.
_COMFORTABLE_CHARS = 16_000
# Even a long page keeps its small parts, such as the link to the next page.
_MIN_APPENDIX_CHARS = 1_500
# With less text than this, a page's content is in its appendix or is drawn by a script.
_BARE_CHARS = 200
# A longer result is cut on entry (runs/tools/outputs.py), and the model may never ask for the rest.
_FIRST_RESULT_CHARS = 31_000
# Of the text on either side of the main content, this much comes before that cut.
_EDGE_CHARS = 2_000
_LINK = re.compile(r"\[[^\n]{0,300}?\]\([^\s()]++\)")  # `link_target` escapes brackets
# Advertising and tracking frames get a new token with each request.
_FRAME_QUERY = re.compile(r"(\[iframe[^\]\n]{0,300}\]\([^\s?)]{1,2000})\?[^\s)]*")


class Section(StrEnum):
    """A part of the appendix. Its value is its heading, and what `find` takes to return all of it."""

    NAVIGATION = "[navigation]"
    FOOTER = "[footer]"
    POP_UPS = "[pop-ups]"
    HIDDEN = "[hidden text]"
    DATA = "[page data]"


@dataclass(frozen=True)
class Part:
    section: Section
    text: str


@dataclass(frozen=True)
class Page:
    head: list[str]
    above: str
    main: str
    below: str
    appendix: list[Part]
    never_shown: list[str]  # the kinds of things that only the source holds

    def brief(self) -> str:
        """Show the content, as much of the appendix as is cheap, and a note that names the rest."""
        kept = self._cheap_parts()
        head = "\n".join([*self.head, *self._notes(set(self.appendix).difference(kept)), *self._warnings()])
        text = _joined(head, self._content(), _listed(kept))
        if len(text) > _FIRST_RESULT_CHARS and not self._is_bare:
            return self._interrupted(head, _listed(kept))
        return text or "[The page is empty.]"

    def comparable(self) -> str:
        """What `brief` shows, less what would pass for a change: sizes, its cut and frames' queries."""
        head = "\n".join([*self.head, *self._warnings()])
        return _FRAME_QUERY.sub(r"\1", _joined(head, self._content(), _listed(self._cheap_parts())))

    def whole(self) -> str:
        return _joined("\n".join(self.head), self._content(), _listed(self.appendix))

    def section(self, heading: str) -> str:
        return _listed([part for part in self.appendix if part.section == heading.lower()])

    @property
    def _size(self) -> int:
        return len(self.above) + len(self.main) + len(self.below)

    @property
    def _is_bare(self) -> bool:
        return self._size < _BARE_CHARS

    def _cheap_parts(self) -> list[Part]:
        return self.appendix if self._is_bare else _fitting(self.appendix, _COMFORTABLE_CHARS - self._size)

    def _warnings(self) -> list[str]:
        needs_scripts = self._is_bare and "scripts" in self.never_shown
        return [
            "[The page has next to no text. It may need JavaScript, which fetch does not run.]"
        ] * needs_scripts

    def _content(self) -> str:
        return _joined(self.main, _around(self.above, self.below))

    def _interrupted(self, head: str, appendix: str) -> str:
        """Interrupt long main content with what surrounds it, where a banner or an outage notice stands."""
        above, more_above = _split(self.above, _EDGE_CHARS)
        below, more_below = _split(self.below, _EDGE_CHARS)
        edges = _joined(_around(above, below), appendix)
        main, more = _split(self.main, _FIRST_RESULT_CHARS - len(head) - len(edges))
        if not edges or not main:
            return _joined(head, self._content(), appendix)
        rest = _joined(
            _headed("[main content, continued]", more), _around(more_above, more_below, ", continued")
        )
        return _joined(head, main, edges, rest)

    def _notes(self, left_out: set[Part]) -> list[str]:
        sizes = {name: sum(len(part.text) for part in left_out if part.section is name) for name in Section}
        ways = [f'{size:,} characters of find="{name}"' for name, size in sizes.items() if size]
        if self.never_shown:
            ways.append(f"{', '.join(self.never_shown)} (raw=true)")
        return [f"[Left out, and how to fetch it: {'; '.join(ways)}.]"] if ways else []


def _fitting(appendix: list[Part], room: int) -> list[Part]:
    """Choose the smallest parts, visible ones first. A visible one that is too large gives its sentences."""
    room = max(room, _MIN_APPENDIX_CHARS)
    kept = {}
    for part in sorted(appendix, key=lambda part: (part.section is Section.HIDDEN, len(part.text))):
        text = part.text
        if len(text) > room and part.section is not Section.HIDDEN:
            text = _split(_sentences(text), _MIN_APPENDIX_CHARS // 2)[0]
        if part.section is not Section.DATA and 0 < len(text) <= room:
            room -= len(text)
            kept[part] = Part(part.section, text)
    return [kept[part] for part in appendix if part in kept]


def _sentences(text: str) -> str:
    """Keep the lines of a menu or a footer that say something, and are no mere links or headings."""
    return "\n".join(line for line in text.splitlines() if len(re.findall(r"\w+", _LINK.sub("", line))) > 2)


def _split(text: str, size: int) -> tuple[str, str]:
    """Divide a text at the last line end within `size`, which keeps a URL whole and a secret maskable."""
    at = len(text) if len(text) <= size else text.rfind("\n", 0, max(size, 0)) + 1
    return text[:at].rstrip(), text[at:].lstrip("\n")


def _around(above: str, below: str, suffix: str = "") -> str:
    sides = {"above": above, "below": below}
    return _joined(*(_headed(f"[{side} the main content{suffix}]", text) for side, text in sides.items()))


def _listed(parts: list[Part]) -> str:
    texts = {
        section: _joined(*(part.text for part in parts if part.section is section)) for section in Section
    }
    return _joined(*(_headed(section, text) for section, text in texts.items()))


def _headed(heading: str, text: str) -> str:
    return text and f"{heading}\n\n{text}"


def _joined(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))
