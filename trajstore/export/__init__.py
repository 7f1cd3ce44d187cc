"""Exports runs and query results to files."""
