"""Files that hold several videos: their members, and where the bytes of each are."""
