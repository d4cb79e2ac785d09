"""What a session would cost less without some of its turns."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import pairwise

from warmcron.store.records import ZERO
from warmcron.views.advice.record import Turn


def spared_usd(turns: Sequence[Turn], spared: Collection[int], *, keeps_results: bool = False) -> Decimal:
    """The saving without the turns at these positions, or with only their tools' results left of them.

    A spared turn's request is sent all the same, and gets the next turn's reply. So what goes is its own
    reply, its pings, the next request, and its part of every later one.
    """
    usd = ZERO
    gone: list[tuple[int, int]] = []  # the stretches of the prompt that the spared turns added
    for at, (turn, following) in enumerate(pairwise(turns)):
        sent, after = turn.call.attempt, following.call.attempt
        if sent.epoch != after.epoch:
            gone = []
        elif at in spared:
            end = after.prompt_tokens
            end = min(sent.prompt_tokens + sent.output_tokens, end) if keeps_results else end
            gone.append((sent.prompt_tokens, end))
            usd += (
                turn.call.output_usd
                + following.call.prompt_usd(0, end)
                + sum(ping.usd for ping in turn.pings)
            )
        else:
            usd += sum(bill.prompt_usd(*each) for bill in (*turn.pings, following.call) for each in gone)
    return usd
