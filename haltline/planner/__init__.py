"""What runs when, decisions by people, budgets and the workspace."""
