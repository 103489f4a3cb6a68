"""The built-in `local` provider: llama.cpp on this computer."""
