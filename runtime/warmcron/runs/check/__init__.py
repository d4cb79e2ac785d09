"""`check --live`: tests on the real endpoint what the planner and the ledger assume."""
