"""The `webhook` key of a schedule."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, field_serializer

from warmcron.config.masking import MASK, SHORTEST_SECRET
from warmcron.config.values import Section, Template, off_means
from warmcron.config.variables import REFERENCE, expand

STRONG_SECRET = 16  # random characters that are too many to guess, so wrong tries need no counting


def _whole(secret: str) -> str:
    if "${" in secret and not REFERENCE.fullmatch(secret):
        raise ValueError('must be one variable and nothing else, as in "${ALERT_TOKEN}".')
    if secret.startswith("$") and "{" not in secret:
        raise ValueError('would be taken literally. For a variable, write it as in "${ALERT_TOKEN}".')
    return secret


class Webhook(Section):
    secret: Annotated[Template, AfterValidator(_whole)] = Field(
        description="What a sender must have, as a bearer or as the key of GitHub's signature."
    )

    def key(self, environment: Mapping[str, str]) -> str:
        """The secret's value."""
        return expand(self.secret, environment).strip()

    def mistake(self, environment: Mapping[str, str]) -> str | None:
        """What is wrong with the secret's value. A variable that is not set is reported with the others."""
        if not all(map(environment.get, REFERENCE.findall(self.secret))):
            return None
        if len(self.key(environment)) < SHORTEST_SECRET:
            return f"is under {SHORTEST_SECRET} characters. Make one with: openssl rand -hex 16"
        return None

    @field_serializer("secret")
    def _never_stored(self, secret: str) -> str:
        """A definition is stored with each run, so a secret that was typed into the file is left out."""
        return secret if REFERENCE.fullmatch(secret) else MASK


def _with_a_secret(value: object) -> object:
    if value is None or isinstance(value, Webhook) or (isinstance(value, dict) and "secret" in value):
        return value
    raise ValueError('must be a table with a secret, as in { secret = "${ALERT_TOKEN}" }.')


WebhookTable = Annotated[Webhook | None, BeforeValidator(_with_a_secret), off_means(None)]
