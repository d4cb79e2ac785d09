"""Which schedules follow which under `after`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from warmcron.config.problems import quoted, suggest
from warmcron.config.schedule import Schedule


class Pipelines:
    """The `after` keys of one config, looked up in either direction."""

    def __init__(self, schedules: Mapping[str, Schedule]) -> None:
        self._schedules = schedules
        self._named: defaultdict[str, list[Schedule]] = defaultdict(list)
        for each in schedules.values():
            for name in {each.id, _file_of(each.id)}:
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
        member = follower.id.partition(".")[2]
        if member and follower.after and follower.after not in self._schedules:
            return self.named(f"{follower.after}.{member}")
        return self.named(follower.after or "")

    def followers(self, schedule_id: str) -> dict[str, bool]:
        """The enabled schedules that this one's success starts, and whether each takes on its inputs.

        A member's inputs pass down through every plain schedule that follows it.
        """
        if not (names := self._followers.get(schedule_id)):
            return {}
        has_member = any("." in each.id for each in self.upstream(self._schedules[schedule_id]))
        return {name: has_member and "." not in name for name in names}

    def upstream(self, schedule: Schedule) -> Iterator[Schedule]:
        """A schedule and the enabled ones that lead to it, each once for every way in which it does."""
        pending = [schedule]
        while pending:
            yield (each := pending.pop())
            pending += (predecessor for predecessor in self.predecessors(each) if predecessor.enabled)

    def mistakes(self, declared: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each schedule whose `after` is wrong, with the cause. `declared` names invalid schedules too."""
        graph, blamed = {}, {}
        for each in self._schedules.values():
            if not each.after:
                continue
            graph[_file_of(each.id)], blamed[_file_of(each.id)] = [_file_of(each.after)], each.id
            if not self.named(each.after) and each.after not in declared:
                hint = suggest(each.after, declared)
                yield each.id, f"there is no schedule named {quoted(each.after)}.{hint}"
            elif self.named(each.after) and not self.predecessors(each):
                yield each.id, f"{each.id} has nothing to follow, as {each.after} has no member of its name."
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            yield blamed[circle[0]], f"makes a circle, which would never stop: {' after '.join(circle)}."


def _file_of(schedule_id: str) -> str:
    return schedule_id.partition(".")[0]
