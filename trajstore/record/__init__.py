"""What user code calls to record trials and to reuse them."""
