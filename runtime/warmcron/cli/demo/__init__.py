"""The demo: the shipped examples, on sample files, against the simulator."""
