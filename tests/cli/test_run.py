import signal
from decimal import Decimal

import pytest

from tests.support.command import KEY, until
from tests.support.world import SONNET
from warmcron.simulator.script import Broken, Fail, Say, finish, tool_use

FIELDS = {"occurrence_id", "schedule_id", "scheduled_for", "status", "reason", "result"}
FIELDS |= {"model_calls", "tool_calls", "cost_usd"}
PUSH = """
[tools.push]
description = "Push."
command = ["touch", "{name}"]
parameters = { name = { type = "string" } }
approval = true

[tools.thermometer]
description = "Read it."
device = true
"""


def test_run_prints_one_record_that_history_repeats_and_the_provider_bills(warmcron):
    warmcron.schedule('tools = ["list_files"]\ndeliver = ["file://reports"]')
    warmcron.script(Say(tool_use("list_files", path=".")), Say(finish("Empty.")))
    result = warmcron("run", "job", "--json")
    (record,) = result.records
    assert set(record) >= FIELDS
    assert [record[key] for key in ("status", "result", "model_calls", "tool_calls", "delivery")] == [
        *("succeeded", "Empty.", 2, 1, "delivered")
    ]
    assert Decimal(record["cost_usd"]) == warmcron.sim.bill(SONNET)
    assert "list_files returned" in result.err
    assert warmcron.json("history", "job") == [record]
    assert Decimal(warmcron.json("costs")[0]["cost_usd"]) == warmcron.sim.bill(SONNET)


@pytest.mark.parametrize(
    ("toml", "reply", "status", "exit_status"),
    [
        ("", Say(finish("", "quiet")), "quiet", 0),
        ("[limits]\nmodel_calls = 1", Say("So far."), "partial", 0),
        ('gate = ["false"]', Say("Unused."), "skipped", 0),
        ("[limits]\ndaily_usd = 0.0001", Say("Unused."), "skipped", 1),
        ("", Fail(401), "failed", 1),
    ],
)
@pytest.mark.usefixtures("existing_journal")
def test_the_exit_status_says_whether_the_run_did_its_job(warmcron, toml, reply, status, exit_status):
    warmcron.schedule(toml)
    warmcron.script(reply)
    assert warmcron.json("run", "job", status=exit_status)[0]["status"] == status


def test_a_missing_key_points_to_the_demo_and_records_nothing(warmcron):
    warmcron.schedule()
    for command in (["run", "job"], ["daemon"]):
        assert "warmcron demo" in warmcron(*command, status=2, ANTHROPIC_API_KEY=None).err
    assert warmcron.json("history") == []


def test_ctrl_c_cancels_the_occurrence(warmcron):
    warmcron.schedule()
    warmcron.script(Broken(Say("Never ends."), "hang"))
    run = warmcron.start("run", "job", "--json")
    until(lambda: warmcron.sim.exchanges)
    result = run.stop(signal.SIGINT)
    assert (result.status, result.records[0]["status"]) == (1, "cancelled")


def test_requests_are_answered_from_other_processes_even_while_a_schedule_is_broken(warmcron):
    warmcron.configure(PUSH)
    warmcron.schedule('tools = ["push", "thermometer"]')
    calls = tool_use("thermometer"), tool_use("push", name="yes"), tool_use("push", name="no")
    warmcron.script(Say(*calls), Say("Done."))
    run = warmcron.start("run", "job", "--json")
    until(lambda: "needs approval" in run.err)
    asked = {each["input"].get("name"): each for each in warmcron.json("approvals")}
    warmcron.write("schedules/broken.toml", "cron =")

    (live,) = warmcron.json("history")
    assert (live["status"], live["model_calls"]) == ("waiting", 1)
    assert Decimal(live["cost_usd"]) == warmcron.sim.bill(SONNET)
    status = warmcron("status").out
    assert "job waits for approval" in status
    assert "broken.toml" in status

    warmcron("approve", asked["yes"]["approval_id"][:6])
    warmcron("deny", asked["no"]["approval_id"], "Not that one.")
    warmcron("reply", asked[None]["approval_id"], "--", f"-3 degrees {KEY}")
    assert run.wait().status == 0
    assert [(warmcron.root / name).exists() for name in ("yes", "no")] == [True, False]
    replied, _, denied = warmcron.sim.exchanges[-1].asked.results
    assert "Not that one." in denied.text
    assert replied.text == "-3 degrees [secret]"
    assert "no longer" in warmcron("approve", asked["no"]["approval_id"], status=1).err


def test_a_run_that_lost_its_process_is_pointed_out_and_can_be_cancelled(warmcron):
    warmcron.configure(PUSH)
    warmcron.schedule('tools = ["push"]')
    warmcron.script(Say(tool_use("push", name="x")))
    run = warmcron.start("run", "job")
    until(lambda: "needs approval" in run.err)
    run.stop(signal.SIGKILL)

    second = warmcron("--json", "run", "job", status=1)
    assert second.records[0]["reason"] == "overlap"
    assert "No process is working on" in second.err
    assert warmcron.json("cancel", "job")[0]["status"] == "cancelled"
    assert warmcron.json("approvals") == []


def test_a_dry_run_shows_the_real_request_and_leaves_no_trace(warmcron):
    warmcron.schedule('tools = ["read_file"]\ngate = ["touch", "gate-ran"]')
    (dry,) = warmcron.json("run", "job", "--dry-run", ANTHROPIC_API_KEY=None)
    assert [each.name for each in warmcron.root.iterdir()] == ["schedules"]
    assert not warmcron.sim.exchanges
    assert [(each["place"], each["ttl"]) for each in dry["breakpoints"]] == [
        *(("tools", "1h"), ("system", "1h"), ("history", "5m"))
    ]

    (ran,) = warmcron.json("run", "job")
    sent = warmcron.sim.exchanges[0].asked.body
    assert dry["request"] | {"messages": None} == sent | {"messages": None}
    assert Decimal(dry["worst_case_usd"]) > Decimal(ran["cost_usd"])
    events = warmcron.json("logs")
    read = warmcron("run", "job", "--dry-run").out
    assert all(each in read for each in ("\nuser\nDo the job.\n", "read_file, ", "Worst case: $"))
    assert "input_schema" not in read
    assert warmcron.json("logs") == events


def test_a_dry_run_shows_a_sources_news_in_the_openai_format_too(warmcron):
    sizes = "input_per_mtok = 0\noutput_per_mtok = 0\ncontext_window = 65536\nmax_output_tokens = 1024"
    warmcron.configure(f'[models.local]\nprovider = "openai"\nbase_url = "http://127.0.0.1:1/v1"\n{sizes}')
    warmcron.write("app.log", "ERROR disk\n")
    warmcron.schedule('model = "local"\nsources = ["file://app.log"]')
    assert "\nERROR disk\n</source>\n" in warmcron("run", "job", "--dry-run").out


def test_ask_streams_its_answer_and_is_charged_apart(warmcron):
    warmcron.schedule()
    warmcron.script(Say(finish("Done.")), Say(f"Because of {KEY} and \x1b[2J."))
    (ran,) = warmcron.json("run", "job")
    assert warmcron("ask", "job", "Why?").out == "Because of [secret] and \\x1b[2J.\n"
    (answer,) = warmcron.json("ask", ran["occurrence_id"], "Why?")
    assert answer["status"] == "succeeded"
    assert warmcron.json("history")[0]["cost_usd"] == ran["cost_usd"]


def test_a_pipe_gets_a_report_s_tabs_and_final_spaces_but_no_escape_sequence(warmcron):
    warmcron.schedule()
    warmcron.script(Say("name\tsize\t\nbreak  \n\x1b[2J"))
    assert warmcron("run", "job").out == "name\tsize\t\nbreak  \n\\x1b[2J\n"
