"""Several real daemons on one PostgreSQL: under SIGKILL and SIGSTOP, and at full speed."""
