"""Knows images and PDFs by their first bytes, since names and labels are often wrong."""

import re

PDF = "application/pdf"
HEAD_BYTES = 64

_SIGNATURES = {
    PDF: rb"(?:\xef\xbb\xbf)?\s*%PDF-\d",
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.[^ -~]",
    "image/webp": rb"RIFF....WEBP",
    "image/tiff": rb"II[*+]\0|MM\0[*+]",
    "image/bmp": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "image/avif": rb"....ftypavi[fs]",
    "image/heic": rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)",
}


def media_type_of(head: bytes) -> str | None:
    """The type of the image or PDF that starts with these bytes, or None for any other content."""
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)
