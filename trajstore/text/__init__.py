"""From the bytes of a file to its lines, cells and values, and the wording of counts and lists in messages."""
