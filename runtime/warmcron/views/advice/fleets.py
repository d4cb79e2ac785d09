"""Turns advice on a fleet's members into advice on their file, where one edit reaches them all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from warmcron.config.names import file_of
from warmcron.store.records import ZERO
from warmcron.views.advice.advice import Advice, Kind
from warmcron.views.advice.record import Record


def by_file(found: Sequence[Advice], records: Sequence[Record]) -> Iterator[Advice]:
    """Join the pieces that make one edit, and drop any that holds for only some of a fleet's records."""
    alike: defaultdict[object, list[Advice]] = defaultdict(list)
    for each in found:
        alike[each.kind, frozenset(map(file_of, each.schedules)), frozenset(each.edits)].append(each)
    for pieces in alike.values():
        first, names = pieces[0], {name for each in pieces for name in each.schedules}
        files = set(map(file_of, names))
        judged = [each.schedule for each in records if file_of(each.schedule.id) in files]
        if first.kind is Kind.OPENING_READS and any(each.inputs for each in judged):
            continue  # its sources would have one run's inputs in place of {NAME}
        if not any(each.fleet for each in judged):
            yield from pieces
        elif names.issuperset(each.id for each in judged):
            yield replace(
                first,
                schedules=sorted(names),
                usd_per_month=sum((each.usd_per_month for each in pieces), ZERO),
                runs=sum(each.runs for each in pieces),
                since=min(each.since for each in pieces),
                edits=list(dict.fromkeys(first.edits)),
            )
