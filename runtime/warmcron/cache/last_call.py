"""Finds the calls whose history is not worth writing to the cache, since no call is likely to read it."""

from collections.abc import Sequence

from warmcron.budget.tiers import Tier


def likely_last(lengths: Sequence[int], tier: Tier) -> tuple[int, ...]:
    """The numbers of the calls that end a run so often that they are cheaper unmarked.

    `lengths` are the calls of recent runs. One more run is imagined that went on, so a short record is not
    taken for a rule.
    """
    saved = tier.write_5m - tier.input  # on each token, if the run ends
    lost = tier.input - tier.read  # if it goes on, and the next call must write them after all

    def pays(number: int) -> bool:
        return lengths.count(number) * saved > (1 + sum(each > number for each in lengths)) * lost

    return tuple(sorted(filter(pays, set(lengths))))
