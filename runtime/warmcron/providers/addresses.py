"""Where a model's requests go."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from warmcron.budget.registry import Model
from warmcron.config.platforms import Platform

DEFAULT_BASE_URL = "https://api.anthropic.com"
BASE_URL_VARIABLES = {
    Platform.DIRECT: "ANTHROPIC_BASE_URL",
    Platform.BEDROCK: "ANTHROPIC_BEDROCK_BASE_URL",
    Platform.VERTEX: "ANTHROPIC_VERTEX_BASE_URL",
    Platform.FOUNDRY: "ANTHROPIC_FOUNDRY_BASE_URL",
}
# The variables that make one account's endpoint on a platform differ from another's.
_PLACES = {
    Platform.BEDROCK: ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"),
    Platform.VERTEX: ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
    Platform.FOUNDRY: ("ANTHROPIC_FOUNDRY_RESOURCE",),
}


def base_url_of(model: Model, environment: Mapping[str, str]) -> str | None:
    """The address that the config or the environment gives. None leaves a cloud's to its client."""
    given = model.base_url or environment.get(BASE_URL_VARIABLES[model.platform], "").strip()
    return given or (DEFAULT_BASE_URL if model.platform is Platform.DIRECT else None)


def endpoint_name(model: Model, environment: Mapping[str, str]) -> str:
    """A lasting name for a model's endpoint: its address without any login or query, or its cloud's place."""
    if base_url := base_url_of(model, environment):
        url = urlsplit(base_url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}{url.path.rstrip('/')}"
    places = (environment.get(name, "").strip() for name in _PLACES[model.platform])
    return "/".join(filter(None, (model.platform, next(filter(None, places), None), model.region)))
