"""This package reads YAML into a validated Plan, and gives each mistake its file and line."""
