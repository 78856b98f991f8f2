"""Arithmetic only: which frames, which crop, in what order, and for whom."""
