"""A scripted model's results, and what the journal keeps of them."""

from warmcron.simulator.script import Say, tool_use
from warmcron.store import result_files


def report(text="Done.", status="report", **more):
    return Say(tool_use("finish", status=status, text=text, **more))


def stored_files(store, occurrence):
    return {
        each.name: b"".join(result_files.content(store.query, occurrence.id, each))
        for each in occurrence.files
    }


def objections(world):
    """What the model was told in answer to its calls, in order."""
    return [result.text for each in world.calls for result in each.asked.results if result.is_error]
