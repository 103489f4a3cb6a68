"""A unit's documents and its piece of a file: from the bytes on disk to the form in which one model is sent them."""
