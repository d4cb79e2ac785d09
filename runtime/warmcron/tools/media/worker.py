"""Converts one image or PDF. It runs in a worker, where memory is bounded and a timeout can stop it."""

from pathlib import Path
from typing import Any

import msgspec

from warmcron.errors import WarmcronError
from warmcron.tools.files.text_file import identity_of, open_file
from warmcron.tools.media.formats import HEAD_BYTES, PDF, media_type_of
from warmcron.tools.media.job import Converted, Job
from warmcron.tools.memory_limit import memory_limit
lazy from warmcron.tools.media.images import convert as convert_image
lazy from warmcron.tools.media.pdfs import convert as convert_pdf


def convert(job: dict[str, Any], answer: str) -> None:
    """Write the `Converted` for a `Job` to the file `answer`."""
    with memory_limit():
        try:
            converted = _convert(msgspec.convert(job, Job))
        except MemoryError:
            converted = Converted(["cannot be shown: it needs too much memory."], failed=True)
        except WarmcronError as error:
            converted = Converted([f"cannot be shown: {str(error).rstrip('.')}."], failed=True)
    Path(answer).write_bytes(msgspec.msgpack.encode(converted))


def _convert(job: Job) -> Converted:
    with open_file(Path(job.path), "it") as file:
        if job.identity not in (None, identity_of(file)):
            raise WarmcronError("it was replaced while it was being read")
        media_type = media_type_of(file.read(HEAD_BYTES))
        if media_type is None:
            raise WarmcronError("it is neither a PDF nor an image in a known format")
        return convert_pdf(job, file) if media_type == PDF else convert_image(job, file)
