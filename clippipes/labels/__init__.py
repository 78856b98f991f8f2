"""Label files to rows, class names to numbers, and rows to their files."""
