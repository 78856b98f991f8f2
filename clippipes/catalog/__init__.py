"""Folders, label files, archives and record files to a columnar table of examples."""
