"""Measurements of clippipes and its peers. Start them with benchmarks/run."""
