"""The simulator's bill for one request."""

from decimal import Decimal

from warmcron.simulator.server import Exchange, Prices

PRICES = Prices(*map(Decimal, ("2", "10", "0.1", "2.5", "4")))  # of the default model


def bill_of(exchange: Exchange) -> Decimal:
    return exchange.billed.cost(PRICES) / (2 if exchange.is_batched else 1)
