"""Reports: one model built from the documented SQL macros (`model`), and renderers over it (`text`, `page`)."""
