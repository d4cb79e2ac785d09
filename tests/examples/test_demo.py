from tests.support.sinks import WebhookSink


def test_the_demo_runs_the_examples_and_touches_nothing_of_the_user_s(warmcron):
    before = set(warmcron.root.rglob("*"))
    with WebhookSink() as proxy:
        theirs = {"HTTP_PROXY": proxy.url, "WARMCRON_RUNTIME__STATE_DIR": str(warmcron.root / "state")}
        played = warmcron.json("demo", TMPDIR=str(warmcron.root), **theirs)
    assert not proxy.received
    assert not warmcron.sim.exchanges
    assert set(warmcron.root.rglob("*")) == before

    assert [each["status"] for each in played[:4]] == ["quiet", "skipped", "succeeded", "succeeded"]
    assert all(each["simulated"] for each in played)
    assert not [step for each in played[:4] for step in each["timeline"] if step["level"] != "info"]
    assert played[2]["attempts"][0]["cache_read_input_tokens"] > 0
    children = [each for each in played[3]["attempts"] if each["cache_source"] == "child"]
    assert len(children) == 6
    assert all(each["cache_read_input_tokens"] for each in children)
    assert "due in 12 days" in played[3]["result"]


def test_the_demo_needs_no_key_and_labels_its_figures(warmcron):
    shown = warmcron("demo", ANTHROPIC_API_KEY=None, ANTHROPIC_BASE_URL=None).out
    assert "cache reads  cache writes  simulated cost" in shown
