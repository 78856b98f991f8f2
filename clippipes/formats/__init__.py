"""What users store: indexes, prepared datasets and checkpoints, each with a version."""
