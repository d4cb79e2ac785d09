"""The prices in a stored registry. Loading all of one would build the config's models, which is slow."""

from dataclasses import dataclass
from decimal import Decimal

import msgspec

from warmcron.budget.tiers import Tier, tier_for
from warmcron.store.records import Blob
from warmcron.store.transaction import Tx


@dataclass(frozen=True)
class _Priced:
    tiers: tuple[Tier, ...]


@dataclass(frozen=True)
class PriceList:
    models: dict[str, _Priced]
    batch_multiplier: Decimal = Decimal(1)  # a registry from before batches has none

    def rates(self, model: str, prompt_tokens: int) -> Tier:
        return tier_for(self.models[model].tiers, prompt_tokens)


def price_list(tx: Tx, registry_version: str) -> PriceList | None:
    """None if that registry is lost, or was written by another version."""
    blob = tx.find(Blob, registry_version)
    try:
        return msgspec.json.decode(blob.body if blob else b"", type=PriceList)
    except msgspec.DecodeError:
        return None
