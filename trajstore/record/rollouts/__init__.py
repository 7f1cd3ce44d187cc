"""Rollout items as events, for the buffer server and for the databases that are ingested."""
