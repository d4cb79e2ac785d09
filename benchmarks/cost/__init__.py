"""What the cache planner saves: whole bills from the real daemon and the simulator, in virtual time."""
