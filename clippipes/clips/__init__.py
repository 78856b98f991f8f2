"""A planned clip, and the work that turns it into a sample."""
