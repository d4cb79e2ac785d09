"""Applies edits to the config while the daemon runs. What a bad edit touches goes on as it was."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.config.location import read_config
from warmcron.config.masking import Masker
from warmcron.config.problems import ConfigError, Problem, listed
from warmcron.config.secrets import secret_values
from warmcron.daemon.loading import callable_part, sound_part, with_last_good
from warmcron.daemon.service import Daemon, Sidecar
from warmcron.delivery.outbox import FINE, Audience, alert_on_change
from warmcron.runs.definition import Catalog
from warmcron.runs.validation import catalog_of
from warmcron.store.schema import sessions
from warmcron.store.states import LIVE
from warmcron.store.transaction import Tx, digest
from warmcron.tools.skills import SKILL_FILES

_POLLS = 4  # the shortest interval between polls; a file that is the same across it has settled
# Files for each such interval. More files lengthen the wait, so that an idle daemon stays under 1% of a core.
_POLLED_FILES = 1000
_RETRIED_FILES = 10  # for loading a refused edit again, which costs far more than a poll
_RETRY_SHARE = 0.02  # of the time, at most, since a file can stay broken for weeks
_UNSETTLED_POLLS = 60  # after so many, the operator hears why edits are not applied
_EDIT_REFUSED = "An edit to the config was not applied. The last good config stays live."
_STAMP_LAG_SECONDS = 0.02  # the kernel stamps files from a coarser clock


_Stamp = tuple[float, int, int] | None  # when it last changed, its size and its inode; None if absent
_Stamps = dict[str, _Stamp]


def reloading(environ: Mapping[str, str]) -> Sidecar:
    """The daemon's task that applies edits. `environ` is the process's own, without the variables of .env."""
    return lambda daemon: _Reloader(daemon, environ).serve()


class _Reloader:
    """Polls the config's files, since change notices miss swapped links, network folders and some mounts."""

    def __init__(self, daemon: Daemon, environ: Mapping[str, str]) -> None:
        self._daemon = daemon
        self._environ = environ
        self._pause = daemon.services.store.clock.poll_seconds * _POLLS
        self._watched: set[str] = set()
        self._seen: _Stamps = {}
        self._had_content = False
        self._refusal: str | None = None
        self._retired: list[tuple[set[str], set[str]]] = []  # secrets, and the occurrences that knew them

    @property
    def _live(self) -> Catalog:
        return self._daemon.services.catalog

    async def serve(self) -> None:
        await self._daemon.services.store.write(self._forget_old_alerts)
        if why := _not_applied(self._live.config):
            await self._refuse(why, "The config has a mistake, which stops no schedule yet.")
        self._seen = await _in_thread(self._first_poll)
        retry_at = 0.0
        while True:
            stamps = await _in_thread(self._poll)
            # A refused edit can be put right by a file or a program that no loaded config names.
            has_mistakes = self._refusal or self._live.config.problems
            if stamps != self._seen or (has_mistakes and anyio.current_time() >= retry_at):
                stamps, began = await self._settled(stamps), anyio.current_time()
                await self._reload(stamps)
                now = anyio.current_time()
                retry_at = now + max(self._pause * len(stamps) / _RETRIED_FILES, (now - began) / _RETRY_SHARE)
            await anyio.sleep(self._pause * max(1, len(stamps) / _POLLED_FILES))

    def _first_poll(self) -> _Stamps:
        """The files' stamps, or none if a file was edited while the daemon was starting."""
        self._watched = _sources(self._live.config)
        with suppress(ConfigError):
            self._had_content = bool(read_config(self._live.config.path))
        stamps, read_at = self._poll(), self._live.read_at - _STAMP_LAG_SECONDS
        return {} if any(stamp and stamp[0] >= read_at for stamp in stamps.values()) else stamps

    def _poll(self) -> _Stamps:
        folder = str(self._live.config.settings.runtime.schedules_dir)
        listed: list[str] = []
        with suppress(OSError), os.scandir(folder) as entries:
            listed = [entry.path for entry in entries if entry.name.lower().endswith(".toml")]
        return {path: _stamp(path) for path in self._watched.union(listed)}

    async def _settled(self, stamps: _Stamps) -> _Stamps:
        """Poll until two polls in a row agree, and return their stamps."""
        polls = 0
        while True:
            await anyio.sleep(self._pause)
            before, stamps = stamps, await _in_thread(self._poll)
            if stamps == before:
                return stamps
            if (polls := polls + 1) == _UNSETTLED_POLLS:
                changing = min(path for path, _ in stamps.items() ^ before.items())
                await self._refuse(str(Problem(changing, "", "keeps changing, so it is not read yet.")))

    async def _reload(self, settled: _Stamps) -> None:
        outcome = await _in_thread(self._load)
        self._seen = await _in_thread(self._poll)
        if self._seen.items() - settled.items():
            self._seen = {}  # it has read a file that had not settled, so it starts over
        elif isinstance(outcome, str):
            await self._refuse(outcome)
        else:
            await self._accept(*outcome)

    def _load(self) -> tuple[Catalog, list[str]] | str:
        """Load the edited config. Returns the catalog and the settings that need a restart, or an error."""
        old = self._live
        try:
            has_content = bool(read_config(old.config.path))
            if self._had_content and not has_content:
                cause = "is gone or empty. To run on the defaults, restart the daemon."
                raise ConfigError([Problem(old.config.path, "", cause)])
            new = callable_part(sound_part(old.config.path, self._environ))
            new, kept = _keep_restart_settings(new, old.config)
            new = with_last_good(new, old)
        except Exception as error:  # whatever an edit sets off, it must not stop the daemon
            return str(error) or repr(error)
        self._watched, self._had_content = _sources(new.config), has_content
        return old if _same(new, old) else new, kept

    async def _refuse(self, why: str, lead: str = _EDIT_REFUSED) -> None:
        if why == self._refusal:
            return
        self._refusal = why
        shown = listed(why.splitlines())

        def report(tx: Tx) -> None:
            tx.log("config.rejected", None, "error", error=shown)
            self._alert(tx, "config", digest(why.encode(errors="replace")), f"{lead}\n{shown}")

        await self._daemon.services.store.write(report)

    async def _accept(self, catalog: Catalog, kept: list[str]) -> None:
        store, old = self._daemon.services.store, self._live
        gone: set[str] = set()
        if catalog is not old:
            secrets, before = await _in_thread(
                lambda: (secret_values(catalog.config), secret_values(old.config))
            )
            gone = before - secrets
            catalog.mask = Masker(secrets.union(gone, *(values for values, _ in self._retired)))
            self._daemon.adopt(catalog)
        live = await store.write(partial(self._report, old, kept))
        if why := _not_applied(catalog.config):
            await self._refuse(why)
        else:
            self._refusal = None
        self._retired = [each for each in (*self._retired, (gone, live)) if each[0] and each[1] & live]

    def _report(self, old: Catalog, kept: list[str], tx: Tx) -> set[str]:
        """Log the reload and update its alerts. Returns the occurrences in flight."""
        config = self._live.config
        if fresh := [
            each for name in sorted(config.stopped - old.config.stopped) for each in config.broken[name]
        ]:
            tx.log("config.rejected", None, "error", error=listed(fresh))
        if self._live is not old:
            enabled = sum(schedule.enabled for schedule in config.schedules.values())
            tx.log("config.reloaded", schedules=enabled, registry_version=self._live.registry.version)
        if not _not_applied(config):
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


def _not_applied(config: Config) -> str:
    """The mistakes that stop no schedule. Those that do have their own alert."""
    stopping = {each for name in config.stopped for each in config.broken[name]}
    kept = {each for name in config.broken.keys() - config.stopped for each in config.broken[name]}
    return "\n".join(str(each) for each in config.problems if each in kept or each not in stopping)


async def _in_thread[T](work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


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
    with_skills = (each for each in new.config.schedules.values() if each.enabled and each.skills)
    return new.config == old.config and all(new.define(each) == old.define(each) for each in with_skills)


def _keep_restart_settings(catalog: Catalog, old: Config) -> tuple[Catalog, list[str]]:
    """Put back the settings that only a restart can change. Returns the catalog and their names."""
    settings, was = catalog.config.settings, old.settings
    differs = {
        "runtime.state_dir": settings.runtime.state_dir != was.runtime.state_dir,
        "runtime.database_url": settings.runtime.database_url != was.runtime.database_url,
        "runtime.node_timeout": settings.runtime.node_timeout != was.runtime.node_timeout,
        "web": settings.web != was.web,
    }
    if not any(differs.values()):
        return catalog, []
    runtime = settings.runtime.model_copy(
        update=was.runtime.model_dump(include={"state_dir", "database_url", "node_timeout"})
    )
    settings = settings.model_copy(update={"runtime": runtime, "web": was.web})
    return catalog_of(replace(catalog.config, settings=settings)), [key for key in differs if differs[key]]
