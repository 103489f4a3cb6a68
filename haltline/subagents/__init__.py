"""A subagent turns an Assignment into a Report, by way of providers, transport retries and tools."""
