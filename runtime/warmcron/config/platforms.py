"""The platforms that serve Claude."""

from enum import StrEnum


class Platform(StrEnum):
    """Who serves a model, which decides its address, its credentials and what it can do."""

    DIRECT = "direct"  # Anthropic's own API, a gateway, or the server that a model's table names
    BEDROCK = "bedrock"
    VERTEX = "vertex"
    FOUNDRY = "foundry"
