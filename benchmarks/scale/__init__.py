"""Many schedules, many parked runs and a long history, through the real daemon and commands."""
