"""What carries a run out: the loop, the path of one unit, and the gate that every request passes."""
