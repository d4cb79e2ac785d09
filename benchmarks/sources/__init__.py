"""The bill of two scripted jobs with `sources`, and with `fetch` and `remember`."""
