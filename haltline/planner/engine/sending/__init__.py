"""What lets a request leave: the gate, and the budget and the pace that it asks."""
