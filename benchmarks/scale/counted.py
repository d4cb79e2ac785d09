"""The `warmcron` program, which also prints how many tasks it has when it gets SIGUSR1."""

import asyncio
import os
import signal

from warmcron.cli import main

if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b'{"tasks":%d}\n' % len(asyncio.all_tasks())))
    main()
