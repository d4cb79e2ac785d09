"""The demo: a made-up shop's schedules, on the real daemon, against the simulator."""
