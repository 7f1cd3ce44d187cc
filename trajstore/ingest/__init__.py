"""From result files to events. Source files are only ever read."""
