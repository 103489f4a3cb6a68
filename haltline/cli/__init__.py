from haltline.cli.commands import app
from haltline.cli.process import main

__all__ = ["app", "main"]
