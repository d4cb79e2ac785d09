from decimal import Decimal

from tests.support.sinks import WebhookSink


def test_the_demo_plays_each_scene_and_touches_nothing_of_the_user_s(warmcron):
    before = set(warmcron.root.rglob("*"))
    with WebhookSink() as proxy:
        theirs = {"HTTP_PROXY": proxy.url, "WARMCRON_RUNTIME__STATE_DIR": str(warmcron.root / "state")}
        played = warmcron.json("demo", TMPDIR=str(warmcron.root), **theirs)
    assert not proxy.received
    assert not warmcron.sim.exchanges
    assert set(warmcron.root.rglob("*")) == before
    assert all(each["simulated"] for each in played)
    assert not [step for each in played for step in each["timeline"] if step["level"] != "info"]

    hiccup, routine, outage, trial, alert = played[:5]
    assert [each["status"] for each in (hiccup, routine, outage)] == ["quiet", "skipped", "succeeded"]
    assert outage["attempts"][0]["cache_read_input_tokens"] > 0
    assert (trial["trial"], trial["repeats"], trial["delivery"]) == (True, outage["occurrence_id"], None)
    assert Decimal(trial["cost_usd"]) < Decimal(outage["cost_usd"])

    assert (alert["trigger"], "2.14.0" in alert["result"]) == ("webhook", True)
    children = [each for each in alert["attempts"] if each["cache_source"] == "child"]
    assert [each["cache_read_input_tokens"] > 0 for each in children] == [True] * 4

    members, notes = played[5:8], played[8:11]
    assert [each["data"]["requests"] for each in members] == [12400, 21900, 300]
    assert sum(each["attempts"][0]["cache_read_input_tokens"] == 0 for each in members) == 1
    assert [each["trigger"] for each in notes] == ["after"] * 3
    assert "export most this week, with 21,100" in notes[1]["result"]


def test_the_demo_needs_no_key_and_no_program_labels_its_money_and_fits_two_screens(warmcron):
    shown = warmcron("demo", ANTHROPIC_API_KEY=None, ANTHROPIC_BASE_URL=None, PATH="", COLUMNS="80").out
    assert "Every token count and price below is simulated" in shown
    assert "a month (simulated)\n  + sources = " in shown
    assert len(shown.splitlines()) <= 80
