"""From the bytes of a file to its lines, cells and values."""
