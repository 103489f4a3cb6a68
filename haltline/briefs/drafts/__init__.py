"""A draft has two plans: the one that asks a model for a plan, and the one that its answer becomes."""
