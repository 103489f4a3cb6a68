"""`trial`: the same work for each model or limit. It is a planned measurement, and applies nothing."""

from haltline.commands.trial.command import trial

__all__ = ["trial"]
