"""Frame tables, exact decoding, and encoding."""
