"""Long work on a whole dataset: parallel, split among ranks, and able to carry on after a kill."""
