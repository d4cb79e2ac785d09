"""A PostgreSQL server of the tests' own, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from warmcron.store.store import Store

PROGRAMS = os.environ.get("WARMCRON_TEST_POSTGRES")


class Server:
    def __init__(self, durable=False, options=""):
        self._options = options if durable else f"{options} -c fsync=off"
        self._names = (f"journal{number}" for number in itertools.count())
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="warmcron-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self._run("initdb", "--username=warmcron", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' {self._options}"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def stop(self):
        """As a crash would: no checkpoint, and no goodbye to its clients."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    @contextmanager
    def database(self, options=""):
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name} {options}")
        yield self._url(name)
        self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def journal(self):
        """A database that is migrated already."""
        with self.database(f"TEMPLATE {self._template}") as url:
            yield url

    @cached_property
    def _template(self):
        self.execute("CREATE DATABASE migrated")
        Store(self._folder / "state", url=self._url("migrated")).close()
        return "migrated"

    def execute(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self._url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _url(self, name):
        return f"postgresql://warmcron@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *arguments):
        subprocess.run(
            [Path(PROGRAMS) / program, *arguments],
            cwd=self._folder,
            env={"PGDATA": "data", "LC_ALL": "C", "PATH": os.defpath},
            user=self._user,
            stdout=subprocess.DEVNULL,
            check=True,
        )
