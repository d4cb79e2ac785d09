"""Keeps both ends of what a command prints, since a long build fails at its end."""

from anyio.abc import ByteReceiveStream

from warmcron.config.masking import cut_mark
from warmcron.tools.decoding import NotText, decode, detect
from warmcron.tools.marks import UNREADABLE, note
from warmcron.tools.output import CONTENT_BYTES, NO_MIDDLE, HeadAndTail

# Cuts fall on a multiple of this, which keeps UTF-16 and UTF-32 in step.
_WIDEST_UNIT = 4


class Capture(HeadAndTail[bytes]):
    """One of a command's two output streams."""

    async def read(self, stream: ByteReceiveStream) -> None:
        """Read to the end, so that the writer never blocks."""
        async for chunk in stream:
            self.add(chunk)

    def text(self, beside: Capture) -> str:
        """Text that fits into one result beside the command's other stream."""
        room = CONTENT_BYTES - min(beside.size, CONTENT_BYTES // 2)
        try:
            text = self._text(room)
            # A byte may become a character of three.
            return (
                text if len(text.replace("\0", UNREADABLE).encode()) <= room + 500 else self._text(room // 3)
            )
        except NotText as error:
            return note(f"{self.size:,} bytes of {error.kind}, not text, are left out.")

    def _text(self, room: int) -> str:
        data = b"".join([*self.head, *self.tail])
        if self.size <= room:
            decoded = decode(data)
            return f"{note(decoded.doubt)}\n{decoded.text}" if decoded.doubt else decoded.text
        tail_size = self.size - _aligned(self.size - room // 2 + _WIDEST_UNIT)
        head, tail = data[: _aligned(room // 2)], data[-tail_size:]
        encoding, doubt = detect(head + tail)
        start = head.decode(encoding, "replace")
        end = (head + tail).decode(encoding, "replace")[len(start) :]
        remark = (
            f"The output is {self.size:,} bytes, {NO_MIDDLE}. To see that, send it to a file "
            f"or filter it. {doubt}"
        )
        cut = cut_mark(self.size - len(head) - len(tail))
        return f"{note(remark.strip())}\n{start.rstrip(UNREADABLE)}{cut}{end.lstrip(UNREADABLE)}"


class Printed:
    """Both output streams of a command, which outlast a timeout."""

    def __init__(self) -> None:
        self.out, self.err = Capture(), Capture()

    def texts(self) -> tuple[str, str]:
        return self.out.text(beside=self.err), self.err.text(beside=self.out)

    def before_the_stop(self) -> str:
        """The whole lines of a command that was stopped. Half a line could hold half a secret, unmasked."""
        streams = zip(("stdout", "stderr"), (text.rpartition("\n")[0] for text in self.texts()), strict=True)
        return "".join(f"\n[{name}, to its last whole line]\n{lines}" for name, lines in streams if lines)


def _aligned(offset: int) -> int:
    return offset - offset % _WIDEST_UNIT
