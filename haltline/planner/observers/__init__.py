"""Those who listen to a run and change nothing: progress, notifications and traces."""
