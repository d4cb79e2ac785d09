"""Converts a PDF: to a PDF of the pages that there is room for, or else to their images or their text."""

import io
import re
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import BinaryIO

import pypdfium2 as pdfium

from warmcron.errors import WarmcronError
from warmcron.tools.fetch.passages import passages
from warmcron.tools.media import pixels
from warmcron.tools.media.formats import PDF
from warmcron.tools.media.job import Converted, Job, Piece, Wanted, extent, named
from warmcron.tools.output import CONTENT_BYTES

# The provider reads a page as text and as an image. This is the most text that it calls usual.
_PAGE_TEXT_TOKENS = 3000
_MAX_PDF_BYTES = 8_000_000  # every later request carries it again
_DPI, _POINTS_PER_INCH = 150, 72
# What PDFium makes up anew for each copy. Blanked, the same pages give the same bytes, and are stored once.
_STAMPS = re.compile(rb"(?<=/CreationDate\(D:)\d{14}|(?<=/ID\[<)[0-9A-F]{32}><[0-9A-F]{32}(?=>\])")


def convert(job: Job, file: BinaryIO) -> Converted:
    try:
        with closing(pdfium.PdfDocument(file)) as document:
            document.init_forms()
            return _Pdf(job, file, document).convert()
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise WarmcronError("it is a PDF that needs a password") from error
        raise WarmcronError("it is a PDF that is cut short or damaged") from error


class _Pdf:
    def __init__(self, job: Job, file: BinaryIO, document: pdfium.PdfDocument) -> None:
        self._job, self._room, self._wanted = job, job.room, job.wanted or Wanted()
        self._file, self._document, self._total = file, document, len(document)
        self._head = f"is a PDF of {self._total:,} page{'s' * (self._total != 1)}."
        self._text_of = cache(self._extract)

    def convert(self) -> Converted:
        room, wanted = self._room, self._wanted
        if wanted.find:
            return self._found()
        if wanted.text_only:
            return self._as_text(None)
        if not (room.pdfs or room.images):
            return self._as_text("this model is not set up to take PDFs")
        span = wanted.span(self._total)
        converted = (self._as_pdf(span) if room.pdfs else None) or self._as_images(span)
        shown = sum(piece.pages or 1 for piece in converted.pieces)
        if shown and shown < self._total and self._job.wanted is None:
            text, rest = self._text(range(shown, self._total))
            converted.text += text
            converted.remarks.append(f"Of {named(rest)} there is only the text.")
        return converted

    def _as_pdf(self, span: range) -> Converted | None:
        """As many of the pages as there is room for. None if even the first has too many bytes."""
        bounds: list[int] = []
        for index in span:
            # No token is shorter than a byte, so this holds for a page of small print too.
            bound = max(len(self._text_of(index).encode()), _PAGE_TEXT_TOKENS) + self._room.image_tokens
            if why := self._room.why_no_room(len(bounds) + 1, sum(bounds) + bound):
                break
            bounds.append(bound)
        if not bounds:
            return self._as_text(why)
        shown, most = span[: len(bounds)], min(max(self._room.pdf_bytes, 0), _MAX_PDF_BYTES)
        while len(data := self._copy(shown, most)) > most:
            if len(shown) == 1:
                return None
            shown, why = shown[: max(len(shown) * most // len(data), 1)], "more would be too large"
        part = named(shown) if len(shown) < self._total else ""
        return Converted(
            [self._head, *extent(self._job, shown, self._total, why)],
            [Piece(data, PDF, sum(bounds[: len(shown)]), len(shown), part)],
            text_inside="\n".join(map(self._text_of, shown)),
        )

    def _copy(self, span: range, most: int) -> bytes:
        """These pages as a sound PDF, which may be the file itself. The API refuses an encrypted one."""
        raw = pdfium.raw
        is_open = raw.FPDF_GetSecurityHandlerRevision(self._document) == -1
        is_sound = is_open and raw.FPDF_DocumentHasValidCrossReferenceTable(self._document)
        if is_sound and len(span) == self._total:
            self._file.seek(0)
            if len(data := self._file.read(most + 1)) <= most and data.startswith(b"%PDF"):
                return data
        with closing(pdfium.PdfDocument.new()) as copy:
            copy.import_pages(self._document, list(span))
            copy.save(buffer := io.BytesIO())
        return _STAMPS.sub(lambda stamp: re.sub(rb"\w", b"1", stamp[0]), buffer.getvalue())

    def _as_images(self, span: range) -> Converted:
        """Each page as an image and as text, which is how the provider would read it."""
        room, pieces, why = self._room, [], "its pages are too large to send"
        for index in span if room.images else ():
            with closing(self._document[index]) as page:
                sides = [max(side * _DPI / _POINTS_PER_INCH, 1) for side in page.get_size()]
                size = pixels.fitted((round(sides[0]), round(sides[1])), room)
                image = page.render(max(size) / max(page.get_size())).to_pil()
                piece, _ = pixels.encoded(pixels.shrunk(image, size), room)
            if why := room.why_no_room(1, piece.tokens, len(piece.data)) or "":
                break
            pieces.append(replace(piece, part=named(range(index, index + 1))))
            room = room.after(piece)
        if not pieces:
            return self._as_text(why)
        shown = span[: len(pieces)]
        remarks = [self._head, *extent(self._job, shown, self._total, why), "Each page is shown as an image."]
        return Converted(remarks, pieces, self._text(shown)[0], "\n".join(map(self._text_of, shown)))

    def _as_text(self, why: str | None) -> Converted:
        text, shown = self._text(self._wanted.span(self._total, self._total))
        remarks = [self._head, f"Only its text is shown{f', since {why}' if why else ''}."]
        if self._document.get_formtype() != pdfium.raw.FORMTYPE_NONE:
            remarks.append("It is a form, and the text lacks what is filled in.")
        return Converted([*remarks, *extent(self._job, shown, self._total, None)], text=text)

    def _found(self) -> Converted:
        span = self._wanted.span(self._total, self._total)
        hits = ((index, passages(self._extract(index), self._wanted.find)) for index in span)
        text = "\n".join(f"[Page {index + 1}] {found}" for index, found in hits if found)
        return Converted([self._head], text=text or f"That text is nowhere in {named(span)}.")

    def _text(self, span: range) -> tuple[str, range]:
        """The text of as many of the pages as one result holds, and which those are."""
        pages: list[str] = []
        size = 0
        for index in span:
            page = f"[Page {index + 1}]\n{self._text_of(index) or '(no text: it may be a scan)'}\n"
            if (size := size + len(page.encode())) > CONTENT_BYTES and pages:
                break
            pages.append(page)
        return "".join(pages), span[: len(pages)]

    def _extract(self, index: int) -> str:
        with closing(self._document[index]) as page, closing(page.get_textpage()) as text:
            return str(text.get_text_range()).replace("\r\n", "\n").replace("\ufffe", "-").strip()
