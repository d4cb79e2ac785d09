"""The platforms that serve Claude, and their regions."""

import re
from enum import StrEnum

from warmcron.config.problems import quoted


class Platform(StrEnum):
    """Who serves a model, which decides its address, its credentials and what it can do."""

    DIRECT = "direct"  # Anthropic's own API, a gateway, or the server that a model's table names
    BEDROCK = "bedrock"
    VERTEX = "vertex"
    FOUNDRY = "foundry"


CLOUDS = (Platform.BEDROCK, Platform.VERTEX, Platform.FOUNDRY)
GLOBAL = "global"
BEDROCK_PROFILES = (GLOBAL, "us", "eu", "jp", "au", "apac")
VERTEX_REGION = "CLOUD_ML_REGION"
# The folder in the user's home that holds each cloud's credentials, and the variables that name other places.
CREDENTIAL_PLACES = {
    Platform.BEDROCK: (
        ".aws",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    ),
    Platform.VERTEX: (".config/gcloud", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"),
    Platform.FOUNDRY: (
        ".azure",
        "AZURE_CONFIG_DIR",
        "AZURE_CLIENT_CERTIFICATE_PATH",
        "AZURE_FEDERATED_TOKEN_FILE",
    ),
}


def checked_region(platform: Platform, text: str) -> str:
    """A region as its platform spells it. Raises ValueError if the platform has no such region."""
    region = text.strip().lower()
    if platform is Platform.BEDROCK and region not in BEDROCK_PROFILES:
        profiles = ", ".join(map(quoted, BEDROCK_PROFILES))
        raise ValueError(f"must be an inference profile: {profiles}. The AWS region goes in AWS_REGION.")
    if platform is Platform.FOUNDRY and region not in (GLOBAL, "us"):
        raise ValueError('must be "global" or "us", as the deployment is Global or in the US data zone.')
    if not re.fullmatch(r"[a-z][a-z0-9-]{1,40}", region):
        raise ValueError('must be a location such as "global", "us", "eu" or "europe-west1".')
    return region
