"""What the commands say of a schedule with no timetable."""


def test_check_status_next_and_run_name_the_triggers(warmcron):
    warmcron.configure("web.enabled = false")
    warmcron.schedule(name="alert", when='webhook = { secret = "dummy-secret" }')
    warmcron.schedule(name="collect", when='every = "1d"')
    warmcron.schedule(name="write", when='after = "collect"')
    checked = " ".join(warmcron("check").out.split())
    for part in (
        "alert: on a webhook",
        "cannot be reached",
        "short enough to guess",
        "a run, and no webhook",
    ):
        assert part in checked
    assert "for 30 runs in 30 days" in checked.partition("write: after collect")[2]
    assert "has no timetable. It runs after collect." in warmcron("next", "write").err
    assert "queued for the daemon: write" in warmcron("run", "collect").err
    assert "write is queued" in warmcron("status").out
    assert "Cancelled write" in warmcron("cancel", "write").out
