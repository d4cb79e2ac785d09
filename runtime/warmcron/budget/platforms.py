"""How each cloud platform differs from Anthropic's own API, by Anthropic's documentation of 2027-01."""

from decimal import Decimal
from typing import Any

from warmcron.config.platforms import GLOBAL, Platform

REGIONAL_PREMIUM = Decimal("1.1")  # on every token that is not served globally

_ANY_CLOUD = {"batches": False, "diagnostics": False, "web_fetch": False}
# The fields of `Model` that each platform changes. Pings are not documented, so they are tried.
FACTS: dict[Platform, dict[str, Any]] = {
    Platform.DIRECT: {},
    Platform.BEDROCK: {**_ANY_CLOUD, "web_search": False, "max_media_mb": 16},  # of 20 MB a request
    Platform.VERTEX: {**_ANY_CLOUD, "max_media_mb": 24},  # of 30 MB
    # Only a deployment that Anthropic hosts runs tools. No limit of size is documented.
    Platform.FOUNDRY: {**_ANY_CLOUD, "web_search": False, "tool_search": False, "max_media_mb": 16},
}

# An alias that Bedrock and Vertex lack, and the model that it stands for.
_DATED = {"claude-haiku-4-5": "claude-haiku-4-5-20251001", "claude-opus-4-5": "claude-opus-4-5-20251101"}
# Bedrock's ids for the 4.6 generation and older, whose requests name an older version of the API.
_BEDROCK_VERSIONED = {
    "claude-opus-4-6": "claude-opus-4-6-v1",
    "claude-sonnet-4-6": "claude-sonnet-4-6",
    "claude-haiku-4-5-20251001": "claude-haiku-4-5-20251001-v1:0",
    "claude-opus-4-5-20251101": "claude-opus-4-5-20251101-v1:0",
}


def remote_id(platform: Platform, region: str, name: str) -> str:
    """What a platform calls a built-in model."""
    dated = _DATED.get(name, name)
    if platform is Platform.BEDROCK:
        return f"{region}.anthropic.{_BEDROCK_VERSIONED.get(dated, name)}"
    if platform is Platform.VERTEX and dated in _DATED.values():
        return "@".join(dated.rsplit("-", 1))
    return name


def is_versioned_on_bedrock(name: str) -> bool:
    """Whether a model's name or id is of the 4.6 generation or older."""
    return any(each in name for each in (*_DATED, *_BEDROCK_VERSIONED))


def is_regional(platform: Platform, region: str | None, own_id: str | None) -> bool:
    """Whether the premium applies. An id on Bedrock names its own profile, and an ARN may hide it."""
    if platform is Platform.BEDROCK and own_id:
        return f"{GLOBAL}.anthropic." not in own_id and not (region == GLOBAL and own_id.startswith("arn:"))
    return region not in (None, GLOBAL)
