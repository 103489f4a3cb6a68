"""The built-in `local` provider runs llama.cpp on this computer."""
