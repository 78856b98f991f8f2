"""URLs to bytes: listing, ranges, retries and caches."""
