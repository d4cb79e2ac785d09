"""Where a model's requests go."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from warmcron.budget.registry import Model

DEFAULT_BASE_URL = "https://api.anthropic.com"


def base_url_of(model: Model, environment: Mapping[str, str]) -> str:
    return model.base_url or environment.get("ANTHROPIC_BASE_URL", "").strip() or DEFAULT_BASE_URL


def endpoint_name(model: Model, environment: Mapping[str, str]) -> str:
    """A lasting name for a model's endpoint: its address, without any login or query."""
    url = urlsplit(base_url_of(model, environment))
    return f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}{url.path.rstrip('/')}"
