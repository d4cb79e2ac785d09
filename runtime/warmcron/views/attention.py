"""What a person should look at, so that the terminal and the web page agree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from warmcron.config.names import file_of
from warmcron.delivery.outbox import named
from warmcron.money import dollars, is_nearly_spent
from warmcron.store.states import GATE_SKIPS, DeliveryState, Reason, Status, WaitKind
from warmcron.store.transaction import Mask
from warmcron.views.approvals import Approval
from warmcron.views.events import Level
from warmcron.views.occurrences import Summary
from warmcron.views.overview import Activity, FleetView, Overview, ScheduleView, Spend, members_of
from warmcron.views.troubles import Undelivered
from warmcron.views.wording import cap, counted, gist, short, since

# Endings that the schedule or a person asked for.
_INTENDED = (None, *GATE_SKIPS, Reason.PAUSED, Reason.REQUESTED, Reason.REPLACED, Reason.REMOVED)
_UNDELIVERED = 20  # concerns; more are only counted, unless a schedule is asked about
_OF_ONE_FLEET = 5  # concerns; more are only counted, unless the fleet is asked about


@dataclass(frozen=True)
class Concern:
    """One thing that needs a person's attention."""

    text: str
    command: str = ""  # what to type after `warmcron`, to learn more or to put it right
    level: Level = Level.WARNING
    occurrence_id: str | None = None
    approval: Approval | None = None
    undelivered: bool = False  # its occurrence's result can be resent or dismissed


def concerns(shown: Overview, now: datetime, mask: Mask, *, in_full: bool = False) -> list[Concern]:
    """List what needs attention: open requests first, then errors, then warnings."""
    alone = (each for row in shown.schedules if not row.fleet for each in _of_a_schedule(row, mask))
    found = [*_of_the_daemon(shown), *_stopped(shown, mask), *alone, *_of_sources(shown)]
    lost = [each for results in shown.troubles.undelivered for each in _undelivered(results, mask)]
    found += lost if in_full else lost[:_UNDELIVERED]
    if not in_full and lost[_UNDELIVERED:]:
        total = sum(each.count for each in shown.troubles.undelivered)
        found.append(Concern(f"{total:,} results are undelivered in all.", "status SCHEDULE", Level.ERROR))
    for fleet, members in members_of(shown).items():
        found += _of_a_fleet(fleet, members, mask, in_full)
    found.sort(key=lambda each: each.level is not Level.ERROR)
    return [*(_request(each, now) for each in shown.approvals), *found]


def nearly_spent(spend: Spend | None) -> bool:
    return bool(spend and spend.cap_usd is not None and is_nearly_spent(spend.spent_usd, spend.cap_usd))


def _request(request: Approval, now: datetime) -> Concern:
    what = "approval" if request.kind is WaitKind.APPROVAL else "a reply"
    facts = f"{short(request.approval_id)}, {since(request.expires_at, now)} left"
    text = f"{request.schedule_id} waits for {what} to {request.tool} ({facts})."
    return Concern(text, "approvals", approval=request)


def _of_the_daemon(shown: Overview) -> Iterator[Concern]:
    if shown.troubles.journal:
        yield Concern(shown.troubles.journal, level=Level.ERROR)
    if dropped := shown.troubles.dropped_results:
        text = f"The journal's size limit has taken {counted(dropped, 'undelivered result')}."
        yield Concern(text, "logs --event delivery.dropped", Level.ERROR)
    if shown.edit_refused:
        text = "The daemon refused an edit to the config, and runs the last good one."
        yield Concern(text, "check", Level.ERROR)
    if shown.needs_restart:
        yield Concern(f"A change to {shown.needs_restart} needs a restart.")
    for node in shown.nodes:
        if node.config_differs:
            yield Concern(f"The config on {node.name} differs from that on the oldest daemon.")
    yield from _of_caps(shown, "All schedules together have", "costs")
    if shown.stuck_deliveries:
        text = f"The outbox has {counted(shown.stuck_deliveries, 'message')} that did not go out in time."
        yield Concern(text, "logs --event delivery")
    if shown.lost_alerts:
        text = f"{counted(shown.lost_alerts, 'alert')} could not be delivered."
        yield Concern(text, "logs --event delivery.failed", Level.ERROR)


def _stopped(shown: Overview, mask: Mask) -> Iterator[Concern]:
    """One concern for each mistake, however many files it stops."""
    files = defaultdict(list)
    for name, mistakes in shown.troubles.stopped.items():
        files[mistakes[0] if mistakes else ""].append(name)
    for mistake, names in files.items():
        yield Concern(
            f"A mistake keeps {named(names)} from running. {mask(mistake)}".rstrip(), "check", Level.ERROR
        )


def _of_sources(shown: Overview) -> Iterator[Concern]:
    """The schedules with a dead source, but for those whose last ending says so already."""
    failing, files = set(shown.troubles.failing_sources), defaultdict(list)
    for each in shown.schedules:
        is_told = each.last and each.last.reason is Reason.SOURCE_FAILED
        if each.schedule_id in failing and each.state is Activity.ACTIVE and not is_told:
            files[file_of(each.schedule_id)].append(each.schedule_id)
    for names in files.values():
        yield Concern(f"A source of {named(names)} cannot be read.", "logs --event source.failed")


def _of_a_fleet(
    fleet: FleetView, members: Sequence[ScheduleView], mask: Mask, in_full: bool
) -> Iterator[Concern]:
    name, pauses = fleet.fleet, {(each.state, each.paused) for each in members}
    if is_paused := len(members) == fleet.members and pauses == {(Activity.PAUSED, members[0].paused)}:
        yield _pause(name, members[0].paused, mask)
    yield from _of_caps(fleet, f"{name} has", f"costs {name}")
    found = [each for row in members for each in _of_a_schedule(row, mask, with_pause=not is_paused)]
    found.sort(key=lambda each: each.level is not Level.ERROR)
    yield from found if in_full else found[:_OF_ONE_FLEET]
    if not in_full and (rest := found[_OF_ONE_FLEET:]):
        yield Concern(f"{name} has {len(rest):,} more to look at.", f"status {name}", rest[0].level)


def _pause(name: str, why: str | None, mask: Mask) -> Concern:
    return Concern(f"{name} is paused. {gist(why or '', mask)}", f"resume {name}")


def _of_a_schedule(schedule: ScheduleView, mask: Mask, with_pause: bool = True) -> Iterator[Concern]:
    name, last, run = schedule.schedule_id, schedule.last, schedule.last_run
    if with_pause and schedule.state is Activity.PAUSED:
        yield _pause(name, schedule.paused, mask)
    if schedule.state is Activity.REMOVED:
        text = f"{name} has left the config, with {counted(len(schedule.live), 'occurrence')} not ended."
        yield Concern(text, f"cancel {name} --all", occurrence_id=schedule.live[0].occurrence_id)
    yield from _of_caps(schedule, f"{name} has", f"costs {name}")
    if held := next((each for each in schedule.live if each.reason), None):
        text = f"{name} holds its events back. {gist(held.detail or '', mask)}"
        is_of_the_provider = held.reason in (Reason.PROVIDER_OUTAGE, Reason.PROVIDER_ERROR)
        command = f"show {short(held.occurrence_id)}" if is_of_the_provider else f"costs {name}"
        yield Concern(text, command, occurrence_id=held.occurrence_id)
    if last:
        yield from _of_an_ending(last, mask)
    # A skip says nothing of the run before it, except that a gate which failed works again.
    if last and run and run != last and not (run.reason is Reason.GATE_FAILED and last.reason in GATE_SKIPS):
        yield from _of_an_ending(run, mask)


def _of_caps(owner: Overview | FleetView | ScheduleView, who: str, command: str) -> Iterator[Concern]:
    for when, spend in (("today", owner.today), ("this month", owner.month)):
        if spend and spend.cap_usd is not None and nearly_spent(spend):
            yield Concern(f"{who} spent {dollars(spend.spent_usd)} of {cap(spend.cap_usd)} {when}.", command)


def _of_an_ending(ended: Summary, mask: Mask) -> Iterator[Concern]:
    name, key = ended.schedule_id, ended.occurrence_id
    if ended.status is Status.FAILED or ended.reason not in _INTENDED:
        text = f"{name}: {ended.status} ({ended.reason}). {gist(ended.detail or '', mask)}".rstrip()
        level = Level.ERROR if ended.status is Status.FAILED else Level.WARNING
        yield Concern(text, f"show {short(key)}", level, key)
    if ended.lapsed:
        text = f"{name}: {counted(ended.lapsed, 'request')} expired with no answer."
        yield Concern(text, f"show {short(key)}", occurrence_id=key)


def _undelivered(results: Undelivered, mask: Mask) -> Iterator[Concern]:
    name = results.schedule_id
    for each in results.newest:
        key = each.occurrence_id
        fate = "was not delivered to" if each.state is DeliveryState.FAILED else "may not have arrived at"
        text = f"{name}: a result {fate} {each.target}: {gist(each.error, mask)}."
        yield Concern(text, f"resend {short(key)}", Level.ERROR, key, undelivered=True)
    if older := results.count - len(results.newest):
        yield Concern(
            f"{name} has {counted(older, 'older result')} undelivered.", f"resend {name}", Level.ERROR
        )
