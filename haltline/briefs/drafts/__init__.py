"""haltline writes these plans itself: the one that asks for a draft, the draft, and the one for a task of `do`."""
