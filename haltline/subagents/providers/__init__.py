"""One module for each API: how a request is written, and how its reply is read."""
