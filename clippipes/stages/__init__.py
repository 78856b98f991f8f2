"""The built-in stages, one in each module."""
