"""Continuous ingest of result folders on a shared filesystem."""
