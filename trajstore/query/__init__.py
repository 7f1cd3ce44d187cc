"""SQL over the views: running it, and the queries that trajstore itself asks."""
