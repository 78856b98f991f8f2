"""Bytes to frames: frame tables, decoding, cropping and scaling, audio and encoding."""
