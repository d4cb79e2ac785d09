"""The schedules of a soak, and a model that works on them through a bad provider."""

import random
from collections import Counter
from pathlib import Path

from warmcron.simulator.script import Asked, Broken, Fail, Fault, Reply, Say, finish, tool_use
from warmcron.simulator.tokens import text_of

_FAULT_SHARE = 0.05
# Of each twenty schedules.
_KINDS = ["delegate", "deploy", "command", "forker", *["remember"] * 4, *["report"] * 12]

_CONFIG = """
[runtime]
retention = "{retention}"
notify = ["file://alerts"]
[context]
system = "{system}"
[budget]
daily_usd = 10_000
monthly_usd = 100_000
[defaults]
timezone = "UTC"
max_tokens = 2000
deliver = ["file://reports"]
limits = {{ approval_wait = "20m", run_time = "3h" }}

[tools.deploy]
command = ["true"]
approval = true
[tools.command]
command = ["seq", "10000"]
[tools.forker]
command = ["sh", "-c", "sleep 600 & sleep 600"]
timeout = "0.05s"
"""


def write_config(root: Path, retention: str, edition: int) -> None:
    """Each edition changes the shared text, and with it every definition, plan and prefix."""
    system = text_of(2000, seed=str(edition))
    (root / "config.toml").write_text(_CONFIG.format(retention=retention, system=system))


def write_schedules(root: Path, count: int, daily_share: float) -> None:
    """Those that are not daily are weekly."""
    (root / "schedules").mkdir()
    chance = random.Random(count)
    for number in range(count):
        kind = _KINDS[number % len(_KINDS)]
        days = "*" if chance.random() < daily_share else chance.randrange(7)
        cron = f"{chance.choice((0, 30))} {chance.randrange(6, 24)} * * {days}"
        text = f'cron = "{cron}"\nprompt = "{kind} {number}"\ntools = {[] if kind == "report" else [kind]}\n'
        (root / f"schedules/{kind}-{number}.toml").write_text(text)


class FaultyModel:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self.faults: Counter[str] = Counter()

    def __call__(self, asked: Asked) -> Reply:
        say = Say(_call(asked.first_text.split()[0]) if asked.turn == 0 else finish("Done."), seconds=3)
        if self._random.random() >= _FAULT_SHARE:
            return say
        faults: dict[str, Reply] = {
            "429": Fail(429, retry_after=30),
            "500": Fail(500),
            "529": Fail(529),
            **{fault: Broken(say, fault) for fault in Fault},
        }
        name = self._random.choice(list(faults))
        self.faults[name] += 1
        return faults[name]


def _call(kind: str) -> dict[str, object]:
    match kind:
        case "delegate":
            return tool_use(kind, tasks=[{"objective": "One half."}, {"objective": "The other."}])
        case "remember":
            return tool_use(kind, text="Seen.")
        case "deploy" | "command" | "forker":
            return tool_use(kind)
    return finish("Done.")
