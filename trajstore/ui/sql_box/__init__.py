"""Running what a user types into the SQL box: in a process of its own, and in a database that can open no file."""
