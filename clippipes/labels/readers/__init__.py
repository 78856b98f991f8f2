"""A reader for each format of label file."""
