"""Composable PyTorch DataPipes that stream exact video clips from disk or S3."""
