"""URLs to bytes: listing, ranges, retries, caches and archive members."""
