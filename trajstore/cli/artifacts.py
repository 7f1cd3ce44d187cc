"""The `artifacts` commands."""
