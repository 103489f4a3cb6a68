"""The one writer carries out a person's decisions: this command, or one that is at work already."""
