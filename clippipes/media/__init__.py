"""Bytes to frames, pixels and sound."""
