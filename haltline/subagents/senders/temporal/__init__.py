"""Requests sent through Temporal, by workers on other machines."""
