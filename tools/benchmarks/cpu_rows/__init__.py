"""The rows of the CPU benchmark. Every model has random weights."""
