"""The prices in a stored registry. Loading all of one would build the config's models, which is slow."""

from dataclasses import dataclass
from decimal import Decimal

import msgspec

from warmcron.store.records import Blob
from warmcron.store.transaction import Tx


@dataclass(frozen=True)
class Rates:
    """Dollars for a million tokens, as in the registry's `Tier`."""

    input: Decimal
    output: Decimal
    read: Decimal
    write_5m: Decimal
    write_1h: Decimal | None = None
    up_to: int | None = None


@dataclass(frozen=True)
class _Priced:
    tiers: tuple[Rates, ...]


@dataclass(frozen=True)
class PriceList:
    models: dict[str, _Priced]
    batch_multiplier: Decimal = Decimal(1)  # a registry from before batches has none

    def rates(self, model: str, prompt_tokens: int) -> Rates:
        return next(
            each for each in self.models[model].tiers if prompt_tokens <= (each.up_to or prompt_tokens)
        )


def price_list(tx: Tx, registry_version: str) -> PriceList | None:
    """None if that registry is lost, or was written by another version."""
    blob = tx.find(Blob, registry_version)
    try:
        return msgspec.json.decode(blob.body if blob else b"", type=PriceList)
    except msgspec.DecodeError:
        return None
