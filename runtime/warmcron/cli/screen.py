"""All readable output goes through here, where text stays text. Pipes get no colour and no cut lines."""

import os
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from warmcron.cli.text import harmless, harmless_layout, harmless_lines

Span = str | tuple[str, str]  # text, or text and its style

STYLES = {
    "succeeded": "green",
    "quiet": "green",
    "partial": "yellow",
    "waiting": "yellow",
    "missed": "yellow",
    "paused": "yellow",
    "warning": "yellow",
    "running": "cyan",
    "failed": "red",
    "error": "red",
    "skipped": "dim",
    "disabled": "dim",
}
_GAP = "  "
_NARROWEST = 10  # no column is cut below this, so that ids and amounts stay whole
_NARROWEST_PROSE = 36


def styled(word: str, text: str | None = None) -> Span:
    """A span in the colour of a status or a level: the word itself, or `text` if given."""
    return text or word, STYLES.get(word, "")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        if not self.stderr:
            super().on_broken_pipe()
        # Nobody reads the progress any more, which is no reason to abandon a run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Screen:
    """Prints to standard output or standard error, with control characters escaped."""

    def __init__(self, *, stderr: bool = False) -> None:
        plain = bool(os.environ.get("NO_COLOR"))
        self._console = _Console(stderr=stderr, soft_wrap=True, color_system=None if plain else "auto")
        self._width = self._console.width if self._console.is_terminal or "COLUMNS" in os.environ else None

    def say(self, *spans: Span, hang: int = 0) -> None:
        """Print one line, wrapped to the terminal. The first `hang` columns stay free where it wraps."""
        text = _text(spans)
        if self._width is None or text.cell_len <= self._width:
            self._print([text])
            return
        first, *rest = text[hang:].wrap(self._console, max(self._width - hang, _NARROWEST))
        self._print([text[:hang] + first, *(Text(" " * hang) + each for each in rest)])

    def field(self, name: str, *spans: Span, width: int = 11) -> None:
        """Print a label and its value on one line."""
        self.say((name.ljust(width), "dim"), *spans, hang=width)

    def block(self, text: str, indent: int = 0) -> None:
        """Print text of any number of lines. A pipe gets its tabs and final spaces, which may be data."""
        if self._width is None and not indent:
            self._verbatim(f"{text}\n")
            return
        for line in harmless_lines(text).split("\n"):
            self.say(" " * indent, line, hang=indent + len(line) - len(line.lstrip(" ")))

    def piece(self, text: str) -> None:
        """Print a part of a stream, with no line end added."""
        self._verbatim(text if self._width is None else text.expandtabs(4))

    def rendered(self, *spans: Span) -> str:
        with self._console.capture() as capture:
            self._console.print(_text(spans), end="")
        return capture.get()

    def table(self, heads: Sequence[str], rows: Sequence[Sequence[Span]], right: Container[int] = ()) -> None:
        """Print a table, with the columns in `right` right-aligned. The widest are cut to the terminal."""
        cells = [[_styled_text(each) for each in row] for row in ([(head, "dim") for head in heads], *rows)]
        widths = [max(cell_len(text) for text, _ in column) for column in zip(*cells, strict=True)]
        excess = sum(widths) + len(_GAP) * (len(widths) - 1) - self._width if self._width else 0
        for _ in range(excess):
            widths[widths.index(max(widths))] -= max(widths) > _NARROWEST
        # Segments, since a Text for each cell takes longer than all else that a long listing does.
        segments = [each for row in cells for each in _table_line(row, widths, right)]
        self._console.print(Segments(segments), end="")

    def side_by_side(self, texts: Mapping[str, str]) -> None:
        """Print texts under their heads: in columns where there is room, and otherwise one after another."""
        width = (self._width or 0) // len(texts) - len(_GAP)
        if width < _NARROWEST_PROSE:
            for head, text in texts.items():
                self.say(_GAP, (head, "dim"))
                self.block(text, indent=2 * len(_GAP))
            return
        columns = [Text(harmless_lines(text)).wrap(self._console, width) for text in texts.values()]
        heads = [Text.assemble((head, "dim")) for head in texts]
        rows = [heads, *zip_longest(*columns, fillvalue=Text())]
        for row in rows:
            for cell in row:
                cell.truncate(width, pad=True)
        self._print([Text(_GAP).join([Text(), *row]) for row in rows])

    def _verbatim(self, text: str) -> None:
        self._console.print(Segments([Segment(harmless_layout(text))]), end="")

    def _print(self, lines: Sequence[Text]) -> None:
        for line in lines:
            line.rstrip()
        self._console.print(Text("\n").join(lines))


def _table_line(row: list[tuple[str, str]], widths: list[int], right: Container[int]) -> Iterator[Segment]:
    owed = 0  # spaces, which are written only before more text
    for column, ((text, style), width) in enumerate(zip(row, widths, strict=True)):
        spare = width - cell_len(text)
        if spare < 0:
            text, spare = f"{set_cell_size(text, width - 1)}…", 0
        if column in right:
            owed, spare = owed + spare, 0
        if text:
            yield Segment(" " * owed + text, Style.parse(style) if style else None)
            owed = 0
        owed += spare + len(_GAP)
    yield Segment.line()


def _text(spans: Sequence[Span]) -> Text:
    return Text.assemble(*map(_styled_text, spans))


def _styled_text(span: Span) -> tuple[str, str]:
    text, style = (span, "") if isinstance(span, str) else span
    return harmless(text), style
