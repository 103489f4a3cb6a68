"""This package takes a unit's documents from the bytes on disk to the form in which one model is sent them."""
