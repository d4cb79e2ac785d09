"""A task that no model can do without a tool round trip."""

PROMPT = "What is in the green locker?"
ANSWER = "violin"
CONFIG = """
[web]
enabled = false

[tools.open_locker]
description = "Look into a locker."
command = ["cat", "{locker}.locker"]
parameters = { locker = { type = "string", enum = ["red", "blue", "white", "black", "green"] } }
"""


def set_up(warmcron, schedule, config=""):
    warmcron.configure(CONFIG + config)
    warmcron.write("green.locker", ANSWER)
    warmcron.write("schedules/locker.toml", f'prompt = "{PROMPT}"\ntools = ["open_locker"]\n{schedule}')


def responses(warmcron, occurrence):
    """The `model.response.completed` events of an occurrence, which must have found the answer."""
    events = warmcron.json("logs", occurrence["occurrence_id"])
    assert occurrence["status"] == "succeeded", events
    assert ANSWER in occurrence["result"].lower()
    return [event for event in events if event["event"] == "model.response.completed"]


def prompt_tokens(response):
    return sum(response[f"{kind}input_tokens"] for kind in ("", "cache_read_", "cache_write_"))
