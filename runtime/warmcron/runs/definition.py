"""What a run keeps from the config, so that later edits do not reach it."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from warmcron.budget.registry import Registry, registry_with
from warmcron.config.loader import Config
from warmcron.config.masking import Masker
from warmcron.config.schedule import Schedule
from warmcron.config.secrets import secret_values
from warmcron.config.settings import Delegation
from warmcron.delivery.outbox import Audience
from warmcron.store.transaction import digest
from warmcron.tools.toolset import Toolset, toolset_for


@dataclass(frozen=True)
class _Targets:
    deliver: tuple[str, ...] = ()
    deadman: str | None = None
    gate: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipients:
    """Who hears how a run ended. It is read from a stored `Definition`, whatever else that holds."""

    schedule: _Targets = _Targets()
    notify: tuple[str, ...] = ()


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True)

    schedule: Schedule
    toolset: Toolset = Field(validation_alias=AliasChoices("toolset", "kit"))  # as format 0001 stores it
    shared_text: str
    text_is_shared: bool  # another schedule sends the same bytes up to the end of that text
    delegation: Delegation
    notify: tuple[str, ...]

    @property
    def audience(self) -> Audience:
        return audience_of(self, self.schedule.id)

    def moved_to(self, root: Path) -> "Definition":
        """This definition, with its paths inside the config's folder following that folder to `root`."""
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

    def encoded(self) -> bytes:
        return self.model_dump_json().encode()


def audience_of(definition: Definition | Recipients, schedule_id: str) -> Audience:
    return Audience(definition.notify or definition.schedule.deliver, schedule_id)


def _with_paths_moved(value: object, old: Path, new: Path) -> object:
    match value:
        case Path() if value.is_relative_to(old):
            return new / value.relative_to(old)
        case dict():
            return {key: _with_paths_moved(each, old, new) for key, each in value.items()}
        case tuple():
            return tuple(_with_paths_moved(each, old, new) for each in value)
    return value


class Catalog:
    """One loaded config, as the definitions and prices that new runs start with."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.read_at = 0.0  # by the clock that stamps files; one changed since then may be out of date here
        self._definitions: dict[str, Definition] = {}

    @cached_property
    def registry(self) -> Registry:
        return registry_with(self.config.settings.models)

    @cached_property
    def mask(self) -> Masker:
        return Masker(secret_values(self.config))

    @cached_property
    def fingerprint(self) -> str:
        """Of all that must be the same on every node."""
        settings = self.config.settings.model_dump_json(exclude={"runtime", "web"})
        schedules = (each.model_dump_json() for each in self.config.schedules.values())
        return digest("".join([self.registry.version, settings, *schedules]).encode())

    def define(self, schedule: Schedule) -> Definition:
        if schedule.id not in self._definitions:
            self._definitions[schedule.id] = self._define(schedule)
        return self._definitions[schedule.id]

    def _define(self, schedule: Schedule) -> Definition:
        settings = self.config.settings
        return Definition(
            schedule=schedule,
            toolset=toolset_for(self.config, schedule),
            shared_text=settings.context.system,
            text_is_shared=self._heads[_head(schedule)] > 1,
            delegation=settings.delegation,
            notify=settings.runtime.notify,
        )

    @cached_property
    def _heads(self) -> Counter[object]:
        return Counter(_head(each) for each in self.config.schedules.values() if each.enabled)


def _head(schedule: Schedule) -> object:
    return schedule.model, schedule.effort, schedule.thinking, frozenset(schedule.tools)
