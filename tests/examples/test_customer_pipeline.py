"""The guide's two fleets as one pipeline, from the usage files to the notes, in real processes."""

import re

from tests.runs.test_inputs import inputs_in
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


def test_each_customer_gets_a_note_from_its_own_figures(follow):
    reader = follow("guide/fleet.md")
    warmcron = reader.warmcron
    warmcron.sim.model = both_steps
    reader.daemon("customer-usage")
    reader.sees("customer-usage.acme", reader.types("mkdir usage"))
    for name, count in REQUESTS.items():
        language, over = "German" if name == "globex" else "English", "true" if name == "acme" else "false"
        (note,) = reader.reports(f"{name}/*.md")
        assert note.startswith(f'{language}: Search leads. {{"requests":{count},"over_quota":{over}}}')
        assert f"search,{count}" in note

    # A week with no new rows costs nothing in either step.
    assert {each["reason"] for each in warmcron.json("run", "customer-usage")} == {"unchanged"}
    assert [each["trigger"] for each in warmcron.json("history", "customer-note")] == ["after"] * 3
    assert len(warmcron.sim.exchanges) == 12

    assert "3 occurrences of 3 members" in reader.types("warmcron status")
    assert "search,12000" in reader.types("--trial")
    assert len(reader.reports("**/*.md")) == 2 * len(REQUESTS)
