"""Agents as graphs of components: their ids, their registration, the runs that name them, and building them."""
