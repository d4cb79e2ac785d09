"""What every command starts from: the shared options, the config, the journal and the two output streams."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import typer

from warmcron import proxies
from warmcron.config import location, secrets
from warmcron.config.files import read_dotenv
from warmcron.config.masking import Masker
from warmcron.config.problems import ConfigError
from warmcron.config.secret_files import SecretFiles, read_secret_files
from warmcron.store.sqlite import DATABASE_FILE
from warmcron.store.states import Status
from warmcron.store.store import Store
from warmcron.store.transaction import Mask, Tx
from warmcron.views import lookup
from warmcron.views.encoding import json_line
lazy from warmcron.cli.screen import Screen
lazy from warmcron.config.loader import Config, PartlyBroken, load

ANSWERED = (Status.SUCCEEDED, Status.QUIET, Status.PARTIAL)  # `run` and `ask` exit with 0 on these


class Invocation:
    """One command's options, config, journal and output streams.

    Each part is loaded on first use, so that a command pays only for what it needs.
    """

    def __init__(self, ctx: typer.Context) -> None:
        self._ctx = ctx
        given = ctx.meta.get("warmcron.config")
        self.config_file = Path(given) if given else None
        self.json = bool(ctx.meta.get("warmcron.json"))
        with suppress(ConfigError):  # a command that needs the config reports it
            proxies.adopt(self._dotenv())

    @cached_property
    def out(self) -> Screen:
        return Screen()

    @cached_property
    def err(self) -> Screen:
        return Screen(stderr=True)

    @cached_property
    def config(self) -> Config:
        """The config. A mistake that touches only some schedules is in it, and is not raised."""
        try:
            return load(self.config_file, os.environ)
        except PartlyBroken as error:
            return error.config

    @cached_property
    def _journal(self) -> tuple[Path, str | None]:
        return location.journal(self.config_file, os.environ)

    @property
    def state_dir(self) -> Path:
        return self._journal[0]

    @cached_property
    def store(self) -> Store:
        """The journal, which opens even if the schedules have mistakes."""
        store = Store(self.state_dir, url=self._journal[1])
        self._ctx.call_on_close(store.close)
        return store

    @property
    def has_journal(self) -> bool:
        return bool(self._journal[1]) or (self.state_dir / DATABASE_FILE).exists()

    def read_masked[T](self, work: Callable[[Tx], T]) -> T:
        """Read with the secrets' mask set, for text that the journal keeps as the model wrote it."""
        self.store.mask = self._mask
        return self.store.query(work)

    def write[T](self, work: Callable[[Tx], T]) -> T:
        self.store.mask = self._mask
        return self.store.transact(work)

    def emit(self, *views: object) -> None:
        """Print each view as a line of JSON."""
        if views:
            typer.echo("\n".join(map(json_line, views)))

    def confirm(self, view: object, line: str) -> None:
        """Print what a command did: the view with --json, and otherwise the line."""
        if self.json:
            self.emit(view)
        else:
            self.out.say(line)

    def require_schedule(self, name: str) -> None:
        """Raise unless the journal or the config knows the name. Its file may be broken or gone."""
        if not self.store.query(lambda tx: lookup.is_known(tx, name)):
            self.config.named(name)

    @cached_property
    def _mask(self) -> Mask:
        with suppress(ConfigError):
            return Masker(secrets.secret_values(self.config))
        dotenv, files = self._dotenv(), SecretFiles()
        with suppress(ConfigError):
            root = location.config_path(self.config_file, os.environ).parent
            files = read_secret_files({**dotenv, **os.environ}, root)
        return Masker(secrets.credentials(os.environ, dotenv, files))

    def _dotenv(self) -> dict[str, str]:
        return read_dotenv(location.config_path(self.config_file, os.environ).with_name(location.DOTENV_NAME))
