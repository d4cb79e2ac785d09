"""Images and PDFs for tests, made on the spot."""

import io
import random
from base64 import b64decode

import pypdf
from PIL import Image, ImageDraw

from warmcron.simulator.tokens import blocks_of

RED, BLUE = (220, 20, 20), (20, 20, 220)


def picture(size=(200, 100), mark=0):
    """Red on the left and blue on the right. `mark` makes one differ from another."""
    image = Image.new("RGB", size, BLUE)
    ImageDraw.Draw(image).rectangle((0, 0, size[0] // 2, size[1]), RED)
    image.putpixel((0, 0), (mark % 256, mark // 256, 0))
    return image


def noise(size, seed=0):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def pdf(pages, lines=1, text="Words on page {}."):
    """A PDF with this many lines of small print on each page."""
    kids = " ".join(f"{4 + 2 * at} 0 R" for at in range(pages))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {pages}/Kids[{kids}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for at in range(pages):
        stream = "BT /F 3 Tf 20 780 Td 3.5 TL " + f"({text.format(at + 1)}) ' " * lines + "ET"
        page = "/Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
        objects += [
            f"<<{page}/Contents {5 + 2 * at} 0 R>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer<</Size {size}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n{table}{trailer}".encode()


def encrypted(data, password):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(data))
    writer.encrypt(password, "the owner's")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def texts_in(data):
    """The text of each page, by a library that had no part in writing the PDF."""
    reader = pypdf.PdfReader(io.BytesIO(data), strict=True)
    assert not reader.is_encrypted
    return [page.extract_text().strip() for page in reader.pages]


def files_in(exchange, messages=slice(None)):
    """The bytes of the images and PDFs in the tool results of a request."""
    results = [
        block
        for message in exchange.asked.body["messages"][messages]
        for block in message["content"]
        if block["type"] == "tool_result"
    ]
    parts = [part for block in results for part in blocks_of(block["content"])]
    return [b64decode(part["source"]["data"]) for part in parts if "source" in part]
