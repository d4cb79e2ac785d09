"""Whether the model is shown the price on real shop pages, and how much it has to read."""

import gzip
import json
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile

from warmcron.runs.tools.outputs import PAGE_CHARS
from warmcron.tools.fetch.document import read

_URL = re.compile(r"https?://\S+")
# Such as 1.299,00 or 1 299^00. A space can also lie between two numbers, so both readings are tried.
_NUMBERS = [
    re.compile(rf"(?<![\d.,])(\d+(?:[{marks}]\d{{3}})*)(?:[.,^](\d\d?))?(?!\d)") for marks in (".,' ", ".,")
]
_LEFT_OUT = re.compile(r'find="(\[[^"]+\])"')


@dataclass(frozen=True)
class Prices:
    pages: int
    in_first_result: int
    in_own_text: int  # of the first result, without the line on what the page's data declares
    reachable: int
    median_chars: float


def measure(folder: Path) -> Prices:
    """`folder` holds `shops/prices.json`, which maps each gzipped UTF-8 page beside it to its prices."""
    shops = folder / "shops"
    sizes, first, own, reachable = [], 0, 0, 0
    for name, recorded in json.loads((shops / "prices.json").read_text()).items():
        prices = {Decimal(price.strip()) for price in recorded}
        body = gzip.decompress((shops / name).read_bytes())
        text = _shown(body)
        result = text[:PAGE_CHARS]
        sizes.append(len(result))
        first += _holds(result, prices)
        own += _holds(re.sub(r"(?m)^Declared in the page's data: .*", "", result), prices)
        sections = (_shown(body, find=name) for name in _LEFT_OUT.findall(result))
        reachable += _holds(text, prices) or any(_holds(section, prices) for section in sections)
    return Prices(len(sizes), first, own, reachable, median(sizes))


def _shown(body: bytes, find: str = "") -> str:
    with NamedTemporaryFile() as file:
        Path(file.name).write_bytes(body)
        url = "https://www.shop.example/products/item"
        return read(file.name, url, "text/html; charset=utf-8", False, find).partition("\n")[2]


def _holds(text: str, prices: set[Decimal]) -> bool:
    text = re.sub(r"(?m)^\[Left out.*", "", _URL.sub("", text))
    numbers = (found for pattern in _NUMBERS for found in pattern.findall(text))
    return any(Decimal(re.sub(r"\D", "", whole) + f".{cents or 0}") in prices for whole, cents in numbers)
