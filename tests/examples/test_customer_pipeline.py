"""The two customer examples as one pipeline, from the usage files to the notes, in real processes."""

import re

from tests.examples.test_schedules import enable
from tests.runs.test_inputs import inputs_in
from tests.support.command import until
from tests.support.results import report
from warmcron.simulator.script import Say, finish, tool_use

REQUESTS = {"acme": 12000, "initech": 300, "globex": 20000}


def both_steps(asked):
    """Works only from what each request shows, so that a note proves what was handed on."""
    text, inputs = asked.first_text, inputs_in(asked.first_text)
    if "<previous_files>" not in text:
        count = int(re.search(r"search,(\d+)", text)[1])
        if not asked.turn:
            return Say(tool_use("write_file", path="by-feature.csv", content=f"search,{count}\n"))
        data = {"requests": count, "over_quota": count > inputs["quota"]}
        return report("Search leads.", data=data, files=["by-feature.csv"])
    parts = dict(re.findall(r"<previous_(\w+)>\n(.*)\n", text))
    if not asked.turn:
        return Say(tool_use("read_file", path=parts["files"]))
    return Say(finish(f"{inputs['language']}: {parts['text']} {parts['data']} {asked.results[0].text}"))


def test_each_customer_gets_a_note_from_its_own_figures(warmcron):
    for name in ("customer-usage", "customer-note"):
        enable(warmcron, name)
    for other in ("disk-watch", "weekly-notes"):
        (warmcron.root / f"schedules/{other}.toml").unlink()
    for name, count in REQUESTS.items():
        warmcron.write(f"usage/{name}.csv", f"2027-01-04,search,{count}\n")
    warmcron.sim.model = both_steps
    assert "3 members" in warmcron("check").out
    warmcron.daemon()
    warmcron("run", "customer-usage")
    until(lambda: len(list(warmcron.root.glob("reports/*/*.md"))) == len(REQUESTS))
    notes = {each.parent.name: each.read_text() for each in warmcron.root.glob("reports/*/*.md")}
    for name, count in REQUESTS.items():
        language, over = "German" if name == "globex" else "English", "true" if name == "acme" else "false"
        assert notes[name].startswith(f'{language}: Search leads. {{"requests":{count},"over_quota":{over}}}')
        assert f"search,{count}" in notes[name]

    # A week with no new rows costs nothing in either step.
    assert {each["reason"] for each in warmcron.json("run", "customer-usage")} == {"unchanged"}
    assert [each["trigger"] for each in warmcron.json("history", "customer-note")] == ["after"] * 3
    assert len(warmcron.sim.exchanges) == 12
