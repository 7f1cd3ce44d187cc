"""The log: append-only segments of checksummed frames, one writer each. It is the store's only truth."""
