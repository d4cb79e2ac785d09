"""A stand-in for the Messages API, for the demo, tests and benchmarks."""
