"""Which schedules follow which under `after`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from warmcron.config.names import file_of, member_id
from warmcron.config.problems import quoted, suggest
from warmcron.config.schedule import Schedule

_NAMED = 5  # members in one error


class Pipelines:
    """The `after` keys of one config, looked up in either direction."""

    def __init__(self, schedules: Mapping[str, Schedule]) -> None:
        self._schedules = schedules
        self._named: defaultdict[str, list[Schedule]] = defaultdict(list)
        for each in schedules.values():
            for name in {each.id, file_of(each.id)}:
                self._named[name].append(each)
        self._followers: defaultdict[str, list[str]] = defaultdict(list)
        for each in schedules.values():
            for predecessor in self.predecessors(each) if each.enabled else ():
                self._followers[predecessor.id].append(each.id)

    def named(self, name: str) -> Sequence[Schedule]:
        """The schedule with this name, or the members of the `for_each` with it."""
        return self._named.get(name, ())

    def predecessors(self, follower: Schedule) -> Sequence[Schedule]:
        """The schedules whose success starts this one. Of two `for_each`, like-named members pair up."""
        if follower.member and follower.after and follower.after not in self._schedules:
            return self.named(member_id(follower.after, follower.member))
        return self.named(follower.after or "")

    def followers(self, schedule_id: str) -> dict[str, bool]:
        """The enabled schedules that this one's success starts, and whether each takes on its inputs.

        A member's inputs pass down through every plain schedule that follows it.
        """
        if not (names := self._followers.get(schedule_id)):
            return {}
        has_member = any(each.member for each in self.upstream(self._schedules[schedule_id]))
        return {name: has_member and not self._schedules[name].member for name in names}

    def upstream(self, schedule: Schedule) -> Iterator[Schedule]:
        """A schedule and the enabled ones that lead to it, each once for every way in which it does."""
        pending = [schedule]
        while pending:
            yield (each := pending.pop())
            pending += (predecessor for predecessor in self.predecessors(each) if predecessor.enabled)

    def mistakes(self, declared: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each file whose `after` is wrong, with the cause. `declared` names invalid files too."""
        afters = {file_of(each.id): each.after for each in self._schedules.values() if each.after}
        for name, after in afters.items():
            if (
                not self.named(after)
                and (after if self.named(file_of(after)) else file_of(after)) not in declared
            ):
                hint = suggest(after, [*declared, *self._schedules])
                yield name, f"there is no schedule named {quoted(after)}.{hint}"
            elif unpaired := self._unpaired(name, after):
                yield name, f"each member follows the one of its name in {after}, but {unpaired}."
        try:
            TopologicalSorter({name: [file_of(after)] for name, after in afters.items()}).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            yield circle[0], f"makes a circle, which would never stop: {' after '.join(circle)}."

    def _unpaired(self, first: str, second: str) -> str:
        """Words on the members that only one of two fleets has. It is empty unless both are fleets."""
        members = {
            name: {each.member for each in self.named(name) if each.member and each.id != name}
            for name in (first, second)
        }
        lacks = []
        for name, other in ((first, second), (second, first)) if all(members.values()) else ():
            if missing := sorted(members[other] - members[name]):
                more = len(missing[_NAMED:])
                lacks.append(
                    f"{name} lacks {', '.join(missing[:_NAMED])}{f' and {more:,} more' * bool(more)}"
                )
        return ", and ".join(lacks)
