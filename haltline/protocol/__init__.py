"""The shared words and pure rules. Nothing here does I/O."""
