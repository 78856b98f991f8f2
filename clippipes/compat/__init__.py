"""Stand-ins for other libraries, on the clippipes engine."""
