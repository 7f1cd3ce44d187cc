"""Keeping the resolved tables up to date, by running the SQL rules on just the rows that new events touch."""
