"""Adapters for other tools. Importing one never requires the tool."""
