"""`draft` makes a plan from one sentence."""
