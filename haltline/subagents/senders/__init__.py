"""A sender takes a request to its provider, from this process, through a worker or in a batch."""
