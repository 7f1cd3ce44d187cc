"""The log, the store's only source of truth: append-only segments of checksummed frames, with one writer each."""
