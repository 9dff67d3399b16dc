"""Static counts, latency, memory, and the description of a machine."""
