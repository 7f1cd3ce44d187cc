"""The step logs, first observations and state dumps of environments with several roles."""
