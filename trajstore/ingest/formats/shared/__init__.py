"""What several formats use: tables, whole documents, and the building of rows."""
