"""Holds a run's images and PDFs to what one request may carry, since each request carries them all."""

from warmcron.budget.registry import Model
from warmcron.context.content import Load
from warmcron.runs.state import Run
from warmcron.tools.media.job import MAX_IMAGE_BYTES

# Images and pages in a request, by the model's context window. They are counted together, to be safe.
_LARGE_WINDOW, _MOST_IN_LARGE, _MOST_IN_SMALL = 1_000_000, 600, 100
# The documentation of PDFs allows a request 32 MB, and its text needs some.
_MOST_BYTES_WITH_A_PDF = 28_000_000
_CROWDED = 0.8


def left(run: Run) -> tuple[int, int, int]:
    """What the next request can still take: images and pages, bytes of images, and bytes of a PDF."""
    load, model = Load.of(run.media), run.model
    for_images, for_pdf = (_most_bytes(model, has_pdf) - load.size for has_pdf in (load.has_pdf, True))
    return _most(model) - load.count, _decoded(for_images), _decoded(for_pdf)


def need_summary(run: Run) -> bool:
    """Whether the history's images and PDFs leave no room for more, or little while more are coming."""
    load = Load.of(each for message in run.messages for each in message.media)
    most, most_bytes = _most(run.model), _most_bytes(run.model, load.has_pdf)
    is_crowded = load.count >= most * _CROWDED or load.size >= most_bytes * _CROWDED
    is_full = load.count >= most or _decoded(most_bytes - load.size) < MAX_IMAGE_BYTES
    return is_crowded and (is_full or any(call.media for call in run.calls))


def brings_first_image(run: Run) -> bool:
    """Whether the next request is the first with an image, for which the API drops the cached messages."""
    if run.last_call is None or all(each.pages for each in run.media):
        return False
    return all(each.pages for message in run.messages[: run.last_call.messages] for each in message.media)


def _most(model: Model) -> int:
    return _MOST_IN_LARGE if model.context_window >= _LARGE_WINDOW else _MOST_IN_SMALL


def _most_bytes(model: Model, has_pdf: bool) -> int:
    most = model.max_media_mb * 1_000_000
    return min(most, _MOST_BYTES_WITH_A_PDF) if has_pdf else most


def _decoded(size: int) -> int:
    return size * 3 // 4
