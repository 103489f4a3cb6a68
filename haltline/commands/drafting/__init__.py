"""`draft` and `do` make a plan from one sentence."""
