"""A script that kills the tools' process groups when the daemon dies without doing so.

The daemon writes a group's id when it starts one, and the negative of it once the group is gone.
However the daemon ends, the kernel closes that pipe.
"""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    groups: set[int] = set()
    for group in map(int, sys.stdin):
        if group > 0:
            groups.add(group)
        else:
            groups.discard(-group)
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
