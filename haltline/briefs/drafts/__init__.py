"""Drafts: the plan that asks a model for a plan, and the plan that its answer becomes."""
