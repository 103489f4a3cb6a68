"""The rules are pure functions of the plan and its record. Nothing here reads, writes or waits."""
