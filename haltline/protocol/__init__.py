"""The protocol holds the shared words and the pure rules. Nothing here does I/O."""
