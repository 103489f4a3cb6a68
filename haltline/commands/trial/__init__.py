"""`trial` gives each model or limit the same work. It is a planned measurement, and applies nothing."""
