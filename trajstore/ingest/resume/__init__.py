"""Working out which lines of a file the store does not have yet."""
