"""`trajstore copy`: a new store with only the chosen runs, and without credentials."""
