"""The ways in which a request reaches its provider: from this process, or through a worker."""
