"""The one writer carries out `resolve`, `revise` and `experiment`: this command, or one that is at work already."""
