"""The kinds of work that a daemon is killed in, each with the checks of its own promises."""

from benchmarks.crashes.workloads.batches import Batches
from benchmarks.crashes.workloads.caps import Caps
from benchmarks.crashes.workloads.events import Events
from benchmarks.crashes.workloads.shell import Shell
from benchmarks.crashes.workloads.sources import Sources
from benchmarks.crashes.workloads.tools import Tools

WORKLOADS = {kind.__name__.lower(): kind for kind in (Tools, Sources, Batches, Events, Shell, Caps)}
