"""These modules work out how a plan reaches its providers: at which addresses, and with which credentials."""
