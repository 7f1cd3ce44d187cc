"""Adapters for other tools. Nothing else in trajstore requires those tools."""
