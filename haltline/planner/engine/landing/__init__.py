"""A valid reply lands by way of its last checks, verify, the merge queue and a commit."""
