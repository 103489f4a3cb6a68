"""From a valid reply to done: its last checks, verify, the merge queue and commits."""
