"""A model's reply is asked to fit a schema, judged against it, and searched for signs that it is not real work."""
