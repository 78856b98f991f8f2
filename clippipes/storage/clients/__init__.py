"""A client for each kind of storage. Each method is one attempt, which `Storage` retries."""
