"""A place to a table of examples."""
