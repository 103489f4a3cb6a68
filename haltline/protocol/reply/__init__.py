"""A model's reply: the schema that it is asked to fit, whether it does, and signs that it is not real work."""
