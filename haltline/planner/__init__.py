"""The planner decides what runs when, and carries that out."""
