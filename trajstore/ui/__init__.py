"""The page: one front end, which `ui` serves live and `report --html` writes to a file."""
