"""`draft`: a plan from one sentence."""
