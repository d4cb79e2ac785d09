"""Decodes a response's body by the encoding that it declares, as a browser does."""

from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom, to_unicode

from warmcron.tools.decoding import Decoded, NotText, decode

_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")


def body_text(body: bytes, content_type: str) -> Decoded:
    """Raises NotText for binary content, whatever its label says."""
    declared = _declared(body, content_type)
    label = media_type(content_type)
    try:
        detected = decode(body)
    except NotText as error:
        if error.media_type != "application/octet-stream":
            raise
        if label.startswith(_BINARY_TYPES):
            raise NotText(label) from error
        # A browser shows a page in spite of stray control bytes, and UTF-16 can look like anything.
        if not _is_markup(body) and not (declared or "").startswith("utf-16"):
            raise
        return _as_declared(body, declared or "utf-8")
    is_unicode = detected.encoding.lower().startswith(("utf", "ascii"))
    if label.startswith(_BINARY_TYPES) and not is_unicode and not _is_markup(body):
        raise NotText(label)
    if declared is None:
        return detected
    result = _as_declared(body, declared)
    if is_unicode and not result.doubt and result.text != detected.text:
        doubt = f"It was read as {declared}, as it declares, but looks like {detected.encoding}."
        return Decoded(result.text, declared, f"{doubt} Some characters may be wrong.")
    return result


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _declared(body: bytes, content_type: str) -> str | None:
    """None for a body with a byte order mark, which outranks any label and which `decode` honours."""
    if read_bom(body)[1]:
        return None
    in_header = http_content_type_encoding(content_type)
    return in_header or (html_body_declared_encoding(body.lstrip()) if _is_markup(body) else None)


def _is_markup(body: bytes) -> bool:
    return body[:4096].lstrip().startswith(b"<")


def _as_declared(body: bytes, encoding: str) -> Decoded:
    text = to_unicode(body, encoding)
    replaced = text.count("\ufffd") - (body.count("\ufffd".encode()) if encoding == "utf-8" else 0)
    doubt = f"It declares {encoding}, but is not valid in {replaced:,} place(s), which show as \ufffd."
    return Decoded(text, encoding, doubt if replaced else "")
