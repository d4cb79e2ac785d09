"""Applies edits to the config while the daemon runs. A bad edit leaves the last good config live."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from heapq import nlargest
from typing import TypeVar

import anyio
import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.config.location import read_config
from warmcron.config.masking import Masker
from warmcron.config.problems import ConfigError, Problem
from warmcron.config.secrets import secret_values
from warmcron.daemon.endpoints import check_endpoints
from warmcron.daemon.service import Daemon, Sidecar
from warmcron.delivery.outbox import FINE, Audience, alert_on_change
from warmcron.runs.definition import Catalog
from warmcron.runs.validation import catalog_of, load_catalog
from warmcron.store.schema import sessions
from warmcron.store.states import LIVE
from warmcron.store.transaction import Tx, digest
from warmcron.tools.skills import SKILL_FILES

T = TypeVar("T")

_GLANCES = 4  # between two looks; a file that is the same at both has settled
_RESTLESS_LOOKS = 60  # after so many, the operator hears why edits are not applied
_CPU_SHARE = 0.002  # of one core: with very many files the looks are spaced out to stay under it
_PROMPTED_CPU_SHARE = 0.05  # likewise, for looks that are brought forward by a sign of an edit
_LIKELY_FILES = 8  # the last to have changed, and so the likeliest to change again
_RETRY_CPU_SHARE = 0.002  # likewise, for loading a refused edit again
_STAMP_LAG_SECONDS = 0.02  # the kernel stamps files from a coarser clock
_SHOWN_LINES = 20  # keeps one mistake in thousands of files from flooding a chat


_Stamp = tuple[float, int, int] | None  # when it last changed, its size and its inode; None if absent
_Stamps = dict[str, _Stamp]


def reloading(environ: Mapping[str, str]) -> Sidecar:
    """`environ` is the process's own, without the variables of .env."""
    return lambda daemon: _Reloader(daemon, environ).serve()


class _Reloader:
    """It polls, since change notices miss swapped links, network folders and some container mounts."""

    def __init__(self, daemon: Daemon, environ: Mapping[str, str]) -> None:
        self._daemon = daemon
        self._environ = environ
        self._pause = daemon.services.store.clock.glance_seconds * _GLANCES
        self._watched: set[str] = set()
        self._seen: _Stamps = {}
        self._retry_at = 0.0
        self._had_content = False
        self._refusal: str | None = None
        self._retired: list[tuple[set[str], set[str]]] = []  # secrets, and the occurrences that knew them

    @property
    def _live(self) -> Catalog:
        return self._daemon.services.catalog

    async def serve(self) -> None:
        await self._daemon.services.store.write(self._forget_old_alerts)
        self._seen, _ = await _timed(self._first_look)
        while True:
            (signs, stamps), cost = await _timed(lambda: (self._signs(), self._look()))
            # A refused edit can be put right by a file or a program that no loaded config names.
            if stamps != self._seen or (self._refusal and anyio.current_time() >= self._retry_at):
                await self._reload(await self._settled(stamps))
            await self._rest(signs, cost)

    async def _rest(self, signs: _Stamps, cost: float) -> None:
        """Until the next look at all files, which a change in one of a few brings forward."""
        look_at = anyio.current_time() + cost / _CPU_SHARE
        await anyio.sleep(max(self._pause, cost / _PROMPTED_CPU_SHARE))
        while anyio.current_time() < look_at and signs == await anyio.to_thread.run_sync(_stamps, signs):  # noqa: ASYNC110
            await anyio.sleep(self._pause * 2)

    def _signs(self) -> _Stamps:
        """The folder's stamp changes when a file is added, removed, or saved by renaming."""
        config = self._live.config
        newest = nlargest(_LIKELY_FILES, self._seen, key=lambda path: self._seen[path] or ())
        return _stamps([str(config.path), str(config.settings.runtime.schedules_dir), *newest])

    def _first_look(self) -> _Stamps:
        """Empty if something was edited while the daemon was starting."""
        self._watched = _sources(self._live.config)
        with suppress(ConfigError):
            self._had_content = bool(read_config(self._live.config.path))
        stamps, read_at = self._look(), self._live.read_at - _STAMP_LAG_SECONDS
        return {} if any(stamp and stamp[0] >= read_at for stamp in stamps.values()) else stamps

    def _look(self) -> _Stamps:
        folder = str(self._live.config.settings.runtime.schedules_dir)
        listed: list[str] = []
        with suppress(OSError), os.scandir(folder) as entries:
            listed = [entry.path for entry in entries if entry.name.lower().endswith(".toml")]
        return _stamps(self._watched.union(listed))

    async def _settled(self, stamps: _Stamps) -> _Stamps:
        looks = 0
        while True:
            await anyio.sleep(self._pause)
            before, (stamps, _) = stamps, await _timed(self._look)
            if stamps == before:
                return stamps
            if (looks := looks + 1) == _RESTLESS_LOOKS:
                restless = min(path for path, _ in stamps.items() ^ before.items())
                await self._refuse(str(Problem(restless, "", "keeps changing, so it is not read yet.")))

    async def _reload(self, settled: _Stamps) -> None:
        outcome, cost = await _timed(self._load)
        self._retry_at = anyio.current_time() + cost / _RETRY_CPU_SHARE
        self._seen, _ = await _timed(self._look)
        if self._seen.items() - settled.items():
            self._seen = {}  # it has read a file that had not settled, so it starts over
        elif isinstance(outcome, str):
            await self._refuse(outcome)
        else:
            await self._accept(*outcome)

    def _load(self) -> tuple[Catalog, list[str]] | str:
        """The catalog to go on with and the settings that it leaves as they were, or why there is none."""
        old = self._live
        try:
            has_content = bool(read_config(old.config.path))
            if self._had_content and not has_content:
                cause = "is gone or empty. To run on the defaults, restart the daemon."
                raise ConfigError([Problem(old.config.path, "", cause)])
            new = load_catalog(old.config.path, self._environ)
            check_endpoints(new)
            new, kept = _within_this_process(new, old.config)
        except Exception as error:  # whatever an edit sets off, it must not stop the daemon
            return str(error) or repr(error)
        self._watched, self._had_content = _sources(new.config), has_content
        return old if _same(new, old) else new, kept

    async def _refuse(self, why: str) -> None:
        if why == self._refusal:
            return
        self._refusal = why
        lines = why.splitlines()
        if len(lines) > _SHOWN_LINES:
            lines[_SHOWN_LINES:] = [f"And {len(lines) - _SHOWN_LINES} more; `warmcron check` lists them all."]
        shown = "\n".join(lines)

        def report(tx: Tx) -> None:
            tx.log("config.rejected", None, "error", error=shown)
            text = f"An edit to the config was not applied. The last good config stays live.\n{shown}"
            self._alert(tx, "config", digest(why.encode(errors="replace")), text)

        await self._daemon.services.store.write(report)

    async def _accept(self, catalog: Catalog, kept: list[str]) -> None:
        store, old, self._refusal = self._daemon.services.store, self._live, None
        gone: set[str] = set()
        if catalog is not old:
            (secrets, before), _ = await _timed(
                lambda: (secret_values(catalog.config), secret_values(old.config))
            )
            gone = before - secrets
            catalog.mask = Masker(secrets.union(gone, *(values for values, _ in self._retired)))
            self._daemon.adopt(catalog)
        live = await store.write(partial(self._report, catalog is not old, kept))
        self._retired = [each for each in (*self._retired, (gone, live)) if each[0] and each[1] & live]

    def _report(self, changed: bool, kept: list[str], tx: Tx) -> set[str]:
        """Returns the occurrences in flight."""
        if changed:
            enabled = sum(schedule.enabled for schedule in self._live.config.schedules.values())
            tx.log("config.reloaded", schedules=enabled, registry_version=self._live.registry.version)
        self._alert(tx, "config", FINE, "The config is sound again, and is live.")
        names = " and ".join(kept)
        text = f"A change to {names} needs a restart. Until then the old value holds."
        self._alert(tx, "restart", names or FINE, text if kept else "")
        return set(
            tx.connection.scalars(sa.select(sessions.c.occurrence_id).where(sessions.c.status.in_(LIVE)))
        )

    def _forget_old_alerts(self, tx: Tx) -> None:
        for topic in ("config", "restart"):
            self._alert(tx, topic, FINE, "")

    def _alert(self, tx: Tx, topic: str, state: str, text: str) -> None:
        alert_on_change(tx, Audience(self._live.config.settings.runtime.notify), topic, state, text)


async def _timed(work: Callable[[], T]) -> tuple[T, float]:
    """The result of `work`, done in a thread, and its processor time."""

    def timed() -> tuple[T, float]:
        began = time.thread_time()
        return work(), time.thread_time() - began

    return await anyio.to_thread.run_sync(timed, abandon_on_cancel=True)


def _stamps(paths: Iterable[str]) -> _Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    except OSError:
        return None
    return status.st_ctime, status.st_size, status.st_ino


def _sources(config: Config) -> set[str]:
    skills = (
        folder / name for each in config.schedules.values() for folder in each.skills for name in SKILL_FILES
    )
    # The folder's own stamp changes with each swap file of an editor, so it is listed instead.
    return {*map(str, (*config.sources, *skills))} - {str(config.settings.runtime.schedules_dir)}


def _same(new: Catalog, old: Catalog) -> bool:
    skilled = (each for each in new.config.schedules.values() if each.enabled and each.skills)
    return new.config == old.config and all(new.define(each) == old.define(each) for each in skilled)


def _within_this_process(catalog: Catalog, old: Config) -> tuple[Catalog, list[str]]:
    """The catalog with the settings put back that only a restart can change, and their names."""
    settings, was = catalog.config.settings, old.settings
    differs = {
        "runtime.state_dir": settings.runtime.state_dir != was.runtime.state_dir,
        "runtime.database_url": settings.runtime.database_url != was.runtime.database_url,
        "web": settings.web != was.web,
    }
    if not any(differs.values()):
        return catalog, []
    runtime = settings.runtime.model_copy(
        update=was.runtime.model_dump(include={"state_dir", "database_url"})
    )
    settings = settings.model_copy(update={"runtime": runtime, "web": was.web})
    return catalog_of(replace(catalog.config, settings=settings)), [key for key in differs if differs[key]]
