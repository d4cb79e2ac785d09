"""Encodes a request for its model's API. It imports no SDK, so commands that only read stay quick."""

from warmcron.budget.registry import Model
from warmcron.config.settings import Api
from warmcron.context.request import Request
from warmcron.providers.anthropic import wire as anthropic_wire
from warmcron.providers.openai import wire as openai_wire


def encode(request: Request, model: Model) -> bytes:
    match model.provider:
        case Api.ANTHROPIC:
            return anthropic_wire.encode(request, model)
        case Api.OPENAI:
            return openai_wire.encode(request)
