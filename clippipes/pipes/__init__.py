"""`Pipe`, and the functions that start one."""
