"""The real daemon, store and SDK against the simulator, in one loop on virtual time."""

import inspect
import textwrap
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import anyio

from tests.support.prefixes import check_prefixes
from warmcron.config.durations import parse_duration
from warmcron.daemon import foreground, service
from warmcron.daemon.wiring import Dependencies, open_store
from warmcron.runs.tools import waits
from warmcron.runs.validation import load_catalog
from warmcron.simulator.script import Say, finish, turns
from warmcron.simulator.server import Prices, Rules, Simulator
from warmcron.simulator.tokens import text_of
from warmcron.store import schema
from warmcron.store.records import Account, Attempt, Event, Occurrence, Session, Wait
from warmcron.store.states import LIVE, WaitState
from warmcron.store.store import Store
from warmcron.tools.tool import Output
from warmcron.tools.toolbox import Toolbox

START = datetime(2027, 1, 4, 0, 0, 30, tzinfo=UTC)  # a Monday
KEY = "dummy-key-for-tests"
SONNET = Prices(*map(Decimal, ("2", "10", "0.1", "2.5", "4")))


class World:
    """A test that takes the `world` fixture runs inside `play`, which also checks what must always hold."""

    def __init__(self, root, database_url=None):
        self.root = root
        self.database_url = database_url
        self.rules = Rules()
        self.models = None  # what the simulator knows of each, where it must not take any name
        self.tools = {}  # name -> function; these answer in virtual time, where a process could not
        self.prices = SONNET  # None where the test mixes models
        self.expects_rejections = self.expects_faults = False
        self.prefix_unchecked_because = None  # a reason turns `check_prefixes` off
        self.sim = Simulator(turns(Say(finish("Done."))))  # holds the script until `play` brings a clock
        self.running = None  # the Daemon, inside `daemon()`

    async def play(self, virtual, test):
        self.time = virtual
        self.clock = replace(virtual.clock, poll_seconds=120)
        self.sim = Simulator(
            self.sim.model, clock=self.clock, rules=self.rules, models=self.models, api_key=KEY
        )
        self.dependencies = Dependencies(clock=self.clock, toolbox=self._toolbox, alone=True)
        with closing(Store(self.root / ".warmcron", self.clock, self.database_url)) as self.store:
            async with self.sim.serve() as url:
                self.environ = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url, "PATH": "/usr/bin:/bin"}
                self.environ["WARMCRON_RUNTIME__DATABASE_URL"] = self.database_url or ""
                self.environ["WARMCRON_SECRETS_DIR"] = "off"  # this machine's are none of a test's business
                await test()
            self._check_invariants()

    def _check_invariants(self):
        crashes = [event.fields["detail"] for event in self.events("run.interrupted")]
        assert self.expects_faults or not [each for each in crashes if "fault" in each]
        if not self.expects_rejections:
            assert not [each.error for each in self.sim.exchanges if each.status == 400]
        if not self.prefix_unchecked_because:
            check_prefixes(self.sim.exchanges, self.store)
        attempts = self.all(Attempt)
        ledger = sum(attempt.cost_usd for attempt in attempts)
        if self.prices and any(attempt.estimated for attempt in attempts):
            assert ledger >= self.sim.bill(self.prices)
        elif self.prices:
            assert ledger == self.sim.bill(self.prices)
        if not any(session.status in LIVE for session in self.all(Session)):
            assert not [account for account in self.all(Account) if account.reserved or account.held]

    def _toolbox(self, environment, clock):
        world = self

        class Scripted(Toolbox):
            async def call(self, toolset, tool, arguments):
                if tool.name not in world.tools:
                    return await super().call(toolset, tool, arguments)
                result = world.tools[tool.name](**arguments)
                result = await result if inspect.isawaitable(result) else result
                return result if isinstance(result, Output) else Output(result)

        return Scripted(environment, clock)

    # Setting the scene

    def configure(self, toml="", system_tokens=0):
        (self.root / "schedules").mkdir(exist_ok=True)
        shared = f'[context]\nsystem = "{text_of(system_tokens)}"\n' if system_tokens else ""
        (self.root / "config.toml").write_text(f"{textwrap.dedent(toml)}\n{shared}")

    def schedule(self, toml="", name="job", when='every = "1d"'):
        (self.root / "schedules").mkdir(exist_ok=True)
        head = f'{when}\nprompt = "Do the {name}."\n' + ("" if "timezone" in toml else 'timezone = "UTC"\n')
        (self.root / "schedules" / f"{name}.toml").write_text(head + textwrap.dedent(toml))

    def tool(self, name="work", function=None, **keys):
        """Declare a tool with the parameters `n` and `seconds`, which by default sleeps and echoes."""

        async def sleep_and_echo(n=0, seconds=0):
            await anyio.sleep(seconds)
            return f"result {n}"

        self.tools[name] = function or sleep_and_echo
        keys = {"description": '"A tool."', **keys} | ({} if "device" in keys else {"command": '["true"]'})
        numbers = ", ".join(f'{each} = {{ type = "integer", default = 0 }}' for each in ("n", "seconds"))
        with (self.root / "config.toml").open("a") as config:
            config.write(f"\n[tools.{name}]\nparameters = {{ {numbers} }}\n")
            config.writelines(f"{key} = {value}\n" for key, value in keys.items())

    def script(self, *replies):
        self.sim.model = turns(*replies)

    def catalog(self):
        return load_catalog(self.root / "config.toml", self.environ)

    # Acting

    async def run(self, name="job"):
        catalog = self.catalog()
        await anyio.sleep(0.001)  # no two occurrences start in the same microsecond of real time
        with closing(open_store(catalog, self.dependencies)) as own:
            store = self.running.services.store if self.running else own
            queued = await foreground.start_by_hand(store, catalog, catalog.config.schedule(name))
            return await foreground.run_to_end(store, catalog, self.dependencies, queued)

    async def start(self, name="job"):
        """Queue an occurrence for the running daemon, and do not wait for it."""
        catalog = self.running.services.catalog
        await anyio.sleep(0.001)
        return await foreground.start_by_hand(
            self.running.services.store, catalog, catalog.config.schedule(name)
        )

    async def ask(self, occurrence, question, on_text=lambda text: None):
        catalog = self.catalog()
        with closing(open_store(catalog, self.dependencies)) as store:
            return await foreground.ask(store, catalog, self.dependencies, occurrence, question, on_text)

    @asynccontextmanager
    async def daemon(self, *sidecars):
        stop, up = anyio.Event(), anyio.Event()

        async def watch(daemon):
            self.running = daemon
            up.set()

        async with anyio.create_task_group() as group:
            group.start_soon(service.serve, self.catalog(), self.dependencies, stop, [watch, *sidecars])
            await up.wait()
            await anyio.sleep(0.001)
            yield self.running
            stop.set()
        self.running = None

    async def sleep(self, duration):
        await anyio.sleep(parse_duration(duration).total_seconds())

    async def do(self, work):
        """A write that the running daemon notices at once, as it would within a real poll."""
        return await (self.running.services.store if self.running else self.store).write(work)

    async def answer(self, state=WaitState.APPROVED, text=""):
        (wait,) = (each for each in self.all(Wait) if each.state is WaitState.OPEN)
        return await self.do(lambda tx: waits.answer(tx, tx.get(Wait, wait.id), state, text))

    # Looking

    def all(self, kind):
        return self.store.query(lambda tx: tx.where(kind))

    def occurrences(self, name=None):
        found = self.store.query(lambda tx: tx.where(Occurrence, order=[schema.occurrences.c.scheduled_for]))
        return [each for each in found if name in (None, each.schedule_id)]

    def events(self, name):
        return self.store.query(lambda tx: tx.find_by(Event, event=name))

    @property
    def calls(self):
        return [each for each in self.sim.exchanges if not each.is_ping]

    @property
    def pings(self):
        return [each for each in self.sim.exchanges if each.is_ping]

    def since_start(self, moment):
        return timedelta(seconds=round((moment - START).total_seconds()))
