"""What `show` and `costs` say of a run's words and its price."""

import json
from decimal import Decimal

import pytest

from tests.web.test_records import FIVE_SEARCHES, FOUND, SEARCH
from warmcron.simulator.script import Say, finish, tool_use

pytestmark = pytest.mark.usefixtures("existing_journal")


def test_input_that_is_nested_deeper_than_pythons_stack_is_shown(warmcron):
    nested = "[" * 1500 + '"core"' + "]" * 1500
    warmcron.prefix_unchecked_because = "the check is recursive"
    warmcron.configure()
    warmcron.schedule('tools = ["read_file"]')
    warmcron.script(Say(tool_use("read_file", path=json.loads(nested))), Say(finish("Done.")))
    warmcron("run", "job")
    for options in (["--transcript"], ["--transcript", "--json"], ["--request", "2", "--json"]):
        assert nested in warmcron("show", "job", *options).out, options


def test_web_searches_are_priced_in_show_and_in_costs(warmcron):
    warmcron.configure()
    warmcron.schedule('tools = ["web_search"]')
    warmcron.script(Say(SEARCH, FOUND, "High at six.", usage=FIVE_SEARCHES))
    warmcron("run", "job")
    assert "$0.0500  web searches (5 uses)" in warmcron("show", "job").out
    assert "$0.05 for 5 on the web" in warmcron("costs").out
    (shown,) = warmcron.json("show", "job")
    assert sum(Decimal(each["cost_usd"]) for each in shown["charges"]) == Decimal(shown["cost_usd"])
