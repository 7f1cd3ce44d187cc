"""Cache lookups: fast ones for programs, from memory and the log's tail, and ones for people that explain a miss."""
