"""`Pipe`, and the stages that its methods chain."""
