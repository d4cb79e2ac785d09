"""What every client does. It imports nothing, since the peers run in an environment of their own."""

import json
import resource
import sys
import time
from dataclasses import dataclass, field

MODEL = "claude-sonnet-5-5"
KEY = "dummy-key"
PROMPT = "Go through the records."
SYSTEM = "Keep to the house style, and cite the record that each figure comes from. " * 820  # 60 KB
TOOL_NAMES = [f"lookup_{number}" for number in range(30)]
TOOL_DESCRIPTION = "Looks one record up by its number, and returns all that is known of it as plain text."


def record(number: int) -> str:
    return f"Record {number:05}: checked, with nothing out of the ordinary.\n" * 100  # 6 KB


@dataclass
class Task:
    """A client's arguments, and its measurements."""

    url: str
    calls: int
    runs: int
    together: bool
    marks: list[float] = field(default_factory=list)

    @classmethod
    def given(cls) -> Task:
        return cls(**json.loads(sys.argv[1]))

    def mark(self) -> None:
        """Once for each model call. It counts all of the process's threads."""
        self.marks.append(time.process_time())

    def report(self, **more: object) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps({"marks": self.marks, "peak_bytes": peak, **more}), file=sys.stderr)
