"""Run a pipe on torchdata, with epochs and checkpoints."""
