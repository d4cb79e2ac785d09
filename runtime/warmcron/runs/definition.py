"""What a run keeps from the config, so that later edits do not reach it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from warmcron.budget.registry import Registry, registry_with
from warmcron.config.loader import Config
from warmcron.config.masking import Masker
from warmcron.config.names import file_of
from warmcron.config.schedule import Schedule
from warmcron.config.secrets import secret_values
from warmcron.config.settings import Delegation
from warmcron.delivery.outbox import Audience
from warmcron.store.transaction import digest
from warmcron.tools.sandbox.layout import boundaries_for
from warmcron.tools.toolset import Toolset, toolset_for


@dataclass(frozen=True)
class _Targets:
    deliver: tuple[str, ...] = ()
    deadman: str | None = None
    gate: tuple[str, ...] = ()
    sources: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Recipients:
    """The targets that hear how a run ended, which can be read even from an unreadable `Definition`."""

    schedule: _Targets = _Targets()
    notify: tuple[str, ...] = ()


@dataclass(frozen=True)
class Usual:
    """What a run that was given other inputs knows of its schedule's usual definition."""

    digest: str
    source_keys: tuple[str, ...]


class Definition(BaseModel):
    """A schedule with the tools and settings that it runs under, stored with each occurrence.

    A change that a stored one would not pass needs a new `version`, and a step in `_upgraded`.
    """

    model_config = ConfigDict(frozen=True)

    version: Literal[2] = 2
    schedule: Schedule
    toolset: Toolset
    shared_text: str
    text_is_shared: bool  # another schedule sends the same bytes up to the end of that text
    delegation: Delegation
    notify: tuple[str, ...]
    usual: Usual | None = None  # set if it differs from that by its inputs

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        if "kit" in stored:  # version 1
            stored["toolset"] = stored.pop("kit")
        return stored

    @property
    def audience(self) -> Audience:
        return audience_of(self, self.schedule.id)

    def moved_to(self, root: Path) -> Definition:
        """A copy whose paths inside the config's folder point into `root`, that folder's new place."""
        if root == self.toolset.root:
            return self
        toolset = Toolset.model_validate(
            _with_paths_moved(self.toolset.model_dump(), self.toolset.root, root)
        )
        skills = (
            replace(each, body=each.body.replace(f"{self.toolset.root}/", f"{root}/"))
            for each in toolset.skills
        )
        return self.model_copy(update={"toolset": toolset.model_copy(update={"skills": tuple(skills)})})

    def for_occurrence(self, occurrence_id: str) -> Definition:
        """A copy whose tools serve one occurrence."""
        return self.model_copy(update={"toolset": self.toolset.for_occurrence(occurrence_id)})

    def encoded(self) -> bytes:
        return self.model_dump_json().encode()


def audience_of(definition: Definition | Recipients, schedule_id: str) -> Audience:
    """The targets of a schedule's alerts: `runtime.notify`, or else the schedule's own `deliver`."""
    return Audience(definition.notify or definition.schedule.deliver, schedule_id)


def _with_paths_moved(value: object, old: Path, new: Path) -> object:
    match value:
        case Path() if value.is_relative_to(old):
            moved = new / value.relative_to(old)
            return value if value.exists() and not moved.exists() else moved  # it may have stayed behind
        case dict():
            return {key: _with_paths_moved(each, old, new) for key, each in value.items()}
        case tuple():
            return tuple(_with_paths_moved(each, old, new) for each in value)
    return value


class Catalog:
    """One loaded config, as the definitions and prices that new runs start with."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.read_at = 0.0  # by the clock that stamps files; a file changed since may be stale here
        self._definitions: dict[str, Definition] = {}
        self._first_toolsets: dict[str, Toolset] = {}  # by file

    @cached_property
    def registry(self) -> Registry:
        settings = self.config.settings
        return registry_with(settings.models, settings.runtime, self.config.environment)

    @cached_property
    def mask(self) -> Masker:
        return Masker(secret_values(self.config))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the settings, schedules and prices that must be the same on every node."""
        settings = self.config.settings.model_dump_json(exclude={"runtime", "web"})
        schedules = (each.model_dump_json() for each in self.config.written.values())
        return digest("".join([self.registry.version, settings, *schedules]).encode())

    def define(self, schedule: Schedule) -> Definition:
        """The schedule's definition. That of one of the config's own is built once."""
        if schedule is not self.config.schedules.get(schedule.id):
            return self.define_within(self.config, schedule)
        if schedule.id not in self._definitions:
            self._definitions[schedule.id] = self.define_within(self.config, schedule)
        return self._definitions[schedule.id]

    def define_within(self, config: Config, schedule: Schedule) -> Definition:
        """Build a definition whose tools keep away from what `config` says must be protected."""
        settings, file = self.config.settings, file_of(schedule.id)
        toolset = toolset_for(config, schedule, self._first_toolsets.get(file))
        self._first_toolsets.setdefault(file, toolset)
        return Definition(
            schedule=schedule,
            toolset=toolset,
            shared_text=settings.context.system,
            text_is_shared=self._shares_text(schedule),
            delegation=settings.delegation,
            notify=settings.runtime.notify,
        )

    def take_skills(self, other: Catalog, files: Iterable[str]) -> None:
        """Use the skills that another catalog has read for these files, whatever is on disk now."""
        for file in files:
            if (toolset := other._first_toolsets.get(file)) and toolset.skills:
                boundaries = boundaries_for(self.config, self.config.named(file)[0])
                self._first_toolsets[file] = toolset.model_copy(update={"boundaries": boundaries})

    def _shares_text(self, schedule: Schedule) -> bool:
        """Whether the shared text is worth a breakpoint. A fleet may gain more from one after its prompt."""
        members = len(self.config.fleets.get(schedule.fleet or "", [schedule]))
        prompt_gains_more = (members - 1) * len(schedule.prompt) > len(self.config.settings.context.system)
        return len(self.sharers(schedule)) > members and not prompt_gains_more

    def sharers(self, schedule: Schedule) -> Sequence[Schedule]:
        """The enabled schedules that send this one's bytes up to the end of the shared text."""
        return self._by_prefix_key.get(prefix_key(schedule), ())

    @cached_property
    def _by_prefix_key(self) -> dict[object, list[Schedule]]:
        groups = defaultdict(list)
        for each in self.config.schedules.values():
            if each.enabled:
                groups[prefix_key(each)].append(each)
        return groups


def prefix_key(schedule: Schedule) -> object:
    """The settings that schedules must have in common to share a prefix up to the end of the shared text."""
    return (
        schedule.model,
        schedule.effort,
        schedule.thinking,
        frozenset(schedule.tools),
        bool(schedule.sandbox),
        repr(schedule.result_schema),  # it is part of the definition of `finish`
    )
