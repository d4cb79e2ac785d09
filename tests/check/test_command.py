"""`warmcron check --live` as a real process."""

import signal
from contextlib import closing
from decimal import Decimal

import pytest

from tests.check.support import model
from tests.support.command import KEY, command_in, until
from tests.support.world import SONNET
from warmcron.simulator.flaws import Flaw
from warmcron.simulator.script import Fail, Say
from warmcron.store.records import Account, Attempt
from warmcron.store.store import Store

pytestmark = pytest.mark.usefixtures("existing_journal")


@pytest.fixture
def warmcron(tmp_path):
    with command_in(tmp_path) as command:
        command.configure("[web]\nenabled = false")
        command.sim.model = model()
        yield command


def test_it_states_its_price_prints_a_table_and_check_and_costs_tell_what_failed(warmcron):
    warmcron.schedule()
    warmcron.sim.flaws.present = {Flaw.REFUSES_PINGS}
    lines = [" ".join(line.split()) for line in warmcron("check", "--live", status=1).out.splitlines()]
    assert lines[0].startswith("Testing claude-sonnet-5-5 costs about $0.01")
    assert "key held The request was accepted." in lines
    assert "ping_renews not tested It takes --wait." in lines
    (ping,) = (each for each in lines if each.startswith("ping failed"))
    assert "max_tokens" in ping
    assert "warmcron sends none" in ping

    assert "warmcron sends none" in warmcron("check").out
    (failure,) = warmcron.json("check")[0]["endpoint"]["failures"]
    assert (failure["assumption"], failure["retest"]) == ("ping", "warmcron check --live")
    shown = warmcron("costs").out
    assert "(check): $0.0" in shown
    assert "warmcron sends none" in shown


@pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
def test_json_beside_a_daemon_and_without_a_schedule(database_url, warmcron, tmp_path):
    if database_url:
        warmcron.environ["WARMCRON_RUNTIME__DATABASE_URL"] = database_url
        warmcron.environ["WARMCRON_RUNTIME__STATE_DIR"] = str(tmp_path / "node")
    daemon = warmcron.daemon()
    result = warmcron("check", "--live", "--json")
    assert daemon.stop().status == 0
    assert {each["verdict"] for each in result.records} == {"held", "not_tested"}
    assert "at most $" in result.err
    (spent,) = warmcron.json("costs")
    assert Decimal(spent["cost_usd"]) == warmcron.sim.bill(SONNET)


def test_ctrl_c_leaves_the_ledger_right(warmcron):
    sound = model()
    warmcron.sim.model = lambda asked: Say("OK.", seconds=600) if asked.system_text else sound(asked)
    check = warmcron.start("check", "--live")
    until(lambda: len(warmcron.sim.exchanges) == 3)
    assert "at most $" in check.out
    result = check.stop(signal.SIGINT)
    assert (result.status, result.err) == (3, "")
    assert "the check was stopped" in result.out
    with closing(Store(warmcron.root / ".warmcron")) as store:
        attempts, accounts = store.query(lambda tx: (tx.where(Attempt), tx.where(Account)))
    assert [each.state for each in attempts] == ["answered", "answered", "failed"]
    ledger = sum(each.cost_usd for each in attempts)
    assert {(each.spent, each.reserved) for each in accounts} == {(ledger, 0)}
    assert ledger >= warmcron.sim.bill(SONNET)


def test_an_endpoint_that_never_answers_is_inconclusive_and_shows_no_secret(warmcron):
    header = "dummy-gateway-token-0123456789"
    warmcron.sim.model = lambda asked: Fail(402, message=f"No credit for {KEY} or {header}.\x1b[2J")
    result = warmcron("check", "--live", status=3, ANTHROPIC_CUSTOM_HEADERS=f"X-Gateway-Token: {header}")
    assert "No credit for [secret] or [secret]." in result.out
    assert "\x1b" not in result.out
    assert "no answer came from claude-sonnet-5-5" in result.out
