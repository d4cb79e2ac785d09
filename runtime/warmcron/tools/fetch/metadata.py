"""Reads what a page declares about itself for machines, which is all there is of one that scripts draw."""

import json
from collections.abc import Iterator
from typing import Any

from selectolax.lexbor import LexborHTMLParser

_OFFER_KEYS = ("price", "lowPrice", "highPrice", "priceCurrency", "availability")
_OFFER_TAGS = (
    'meta:is([property*=":price:"], [property$=":availability"]), '
    '[content]:is([itemprop="price"], [itemprop="priceCurrency"], [itemprop="availability"])'
)
_DESCRIPTIONS = 'meta:is([name="description" i], [property="og:title"], [property="og:description"])'
# The line on offers stands above the page's own text, and must not push it down.
_OFFER_CHARS = 400


def declared_data(tree: LexborHTMLParser) -> list[str]:
    """The page's descriptions, and each block of JSON-LD."""
    blocks = [" ".join(block.split()) for block in _json_ld(tree)]
    return list(dict.fromkeys(filter(None, [*_tags(tree, _DESCRIPTIONS), *blocks])))


def declared_offer(tree: LexborHTMLParser) -> str:
    """The price and stock of the product that the page is about, in one line, or ""."""
    for block in _json_ld(tree):
        try:
            items = list(_items(json.loads(block, strict=False)))
        except ValueError, RecursionError:
            continue
        for item in items:
            offers = dict.fromkeys(filter(None, map(_offer_text, _items(item.get("offers")))))
            if offers:
                return _shortened(f"{item.get('name', 'Offer')}: {'; '.join(offers)}")
    return _shortened(", ".join(dict.fromkeys(_tags(tree, _OFFER_TAGS))))


def _json_ld(tree: LexborHTMLParser) -> list[str]:
    return [script.text() for script in tree.css('script[type="application/ld+json" i]')]


def _tags(tree: LexborHTMLParser, selector: str) -> list[str]:
    tags = [tag.attrs for tag in tree.css(selector) if tag.attrs.sget("content").strip()]
    names = (tag.sget("property") or tag.sget("itemprop") or tag.sget("name") for tag in tags)
    return [f"{name}: {tag.sget('content').strip()}" for name, tag in zip(names, tags, strict=True)]


def _items(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = value.get("@graph")
    if isinstance(value, list):
        yield from (item for item in value if isinstance(item, dict))


def _offer_text(offer: dict[str, Any]) -> str:
    # Availability is a URL, such as https://schema.org/InStock.
    return ", ".join(f"{key} {str(offer[key]).rpartition('/')[2]}" for key in _OFFER_KEYS if offer.get(key))


def _shortened(text: str) -> str:
    return text if len(text) <= _OFFER_CHARS else f"{text[:_OFFER_CHARS].rpartition(' ')[0]} …"
