"""The `search` command, and the printing of a conversation."""
