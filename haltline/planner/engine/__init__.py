"""The engine carries a run out, through the loop, the path of one unit, and the gate that every request passes."""
