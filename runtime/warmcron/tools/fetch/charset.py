"""Decodes a response's body by the encoding that it declares, as a browser does."""

from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom, to_unicode

from warmcron.tools.decoding import Decoded, NotText, decode


def body_text(body: bytes, content_type: str) -> Decoded:
    """Decode a body, and say if it looks like another encoding. Raises NotText for binary content."""
    is_markup = body[:4096].lstrip().startswith(b"<")
    declared = http_content_type_encoding(content_type)
    if is_markup and not declared:
        declared = html_body_declared_encoding(body.lstrip())
    try:
        detected = decode(body)
    except NotText:
        if not is_markup:  # a browser shows a page in spite of stray control bytes
            raise
        return Decoded(to_unicode(body, declared or "utf-8"), declared or "utf-8")
    if detected.doubt and not is_markup and content_type.startswith(("image/", "audio/", "video/", "font/")):
        raise NotText(content_type)
    if not declared or read_bom(body)[1]:
        return detected
    text = to_unicode(body, declared)
    # A declaration outweighs a guess among code pages, unless the bytes do not fit it.
    if "\ufffd" not in text and (text == detected.text or not detected.encoding.startswith("utf")):
        return Decoded(text, declared)
    doubt = f"It was read as {declared}, as it declares, but looks like {detected.encoding}."
    return (
        detected if text == detected.text else Decoded(text, declared, f"{doubt} Some letters may be wrong.")
    )
