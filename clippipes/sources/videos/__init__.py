"""Folders, archives, manifests and prepared datasets to a catalog of videos."""
