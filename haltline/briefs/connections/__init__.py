"""How a plan reaches its providers: their addresses, and where their credentials come from."""
