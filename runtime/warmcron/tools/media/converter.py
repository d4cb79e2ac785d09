"""Has workers convert a result's images and PDFs, and words what the model is told of each."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import msgspec

from warmcron.tools.marks import note
from warmcron.tools.media.job import Converted, Job, Piece, Room, Wanted
from warmcron.tools.output import capped
from warmcron.tools.python import PythonWorkers
from warmcron.tools.tool import Attachment, Output

Mask = Callable[[str], str]

_CONVERT = "warmcron.tools.media.worker:convert"
_MAX_WORKERS = 2  # protects memory, since each may take a gigabyte
_CONVERT_TIME = timedelta(seconds=60)  # several times what the largest sound file takes
_MAX_ATTACHMENTS = 100  # of one result
_NAME_CHARS = 200


@dataclass(frozen=True)
class Shown:
    """A tool's result as the model gets it: masked text, and images and PDFs with their labels."""

    text: str
    is_error: bool = False
    pieces: tuple[tuple[str, Piece], ...] | None = None  # None if the result had no attachments


class Converter:
    def __init__(self, workers: PythonWorkers, environment: Callable[[], Mapping[str, str]]) -> None:
        self._workers = workers
        self._environment = environment
        self._converting = anyio.Semaphore(_MAX_WORKERS)

    async def show(self, output: Output, room: Room, mask: Mask) -> Shown:
        """Convert a result's attachments to fit the room. One that cannot be shown becomes a sentence."""
        notes, texts, is_error = [], [output.text], output.is_error
        pieces: list[tuple[str, Piece]] = []
        for attachment in output.attachments[:_MAX_ATTACHMENTS]:
            converted = await self._without_secrets(attachment, room, mask)
            name = mask(self._capped(attachment.name))[:_NAME_CHARS]
            notes.append(note(" ".join([name, *converted.remarks])))
            texts.append(converted.text)
            # A tool that only returns a file has still done its work, and must not be called again for it.
            is_error |= converted.failed and attachment.wanted is not None
            for piece in converted.pieces:
                pieces.append((", ".join(filter(None, (name, piece.part))), piece))
                room = room.after(piece)
        if len(output.attachments) > _MAX_ATTACHMENTS:
            notes.append(note(f"Only {_MAX_ATTACHMENTS} of its {len(output.attachments)} files were read."))
        # The notes come first, since a long result is cut.
        return Shown(mask(self._capped("\n".join(filter(None, (*notes, *texts))))), is_error, tuple(pieces))

    async def _without_secrets(self, attachment: Attachment, room: Room, mask: Mask) -> Converted:
        """Convert a file. No mask reaches inside one, so a PDF that holds a secret gives only its text."""
        converted = await self._convert(attachment, room, attachment.wanted)
        if not await anyio.to_thread.run_sync(_holds_secret, converted, mask):
            return converted
        if not converted.text_inside:
            return Converted(["is left out, since it holds a secret."])
        converted = await self._convert(
            attachment, room, replace(attachment.wanted or Wanted(), text_only=True)
        )
        return replace(converted, remarks=[*converted.remarks, "It holds a secret."])

    async def _convert(self, attachment: Attachment, room: Room, wanted: Wanted | None) -> Converted:
        async with self._converting:
            with TemporaryDirectory(prefix="warmcron-media-") as folder:
                source, answer = attachment.source, anyio.Path(folder, "answer")
                if isinstance(source, bytes):
                    await anyio.Path(folder, "file").write_bytes(source)
                    source = Path(folder, "file")
                job = Job(str(source), attachment.identity, room, wanted)
                request = {"job": asdict(job), "answer": str(answer)}
                output = await self._workers.convert(_CONVERT, request, _CONVERT_TIME)
                if output.is_error:
                    return Converted(["is damaged or too complex to be shown.", output.text], failed=True)
                return msgspec.msgpack.decode(await answer.read_bytes(), type=Converted)

    def _capped(self, text: str) -> str:
        return capped(text, self._environment().values())


def _holds_secret(converted: Converted, mask: Mask) -> bool:
    texts = (converted.text_inside, *(piece.data.decode(errors="replace") for piece in converted.pieces))
    return any(mask(text) != text for text in texts)
