"""Optuna's journals, databases and exported tables."""
