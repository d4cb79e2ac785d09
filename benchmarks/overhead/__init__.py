"""CPU and memory per model call, beside other agent loops, against one loopback server."""
