"""An Assignment in, a Report out: providers, transport retries and tools."""
