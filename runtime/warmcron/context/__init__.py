"""The frozen plan, the transcript and their cache markers, as values. `runs/snapshots.py` loads them."""
