"""Cache lookups: a program's, from memory and the log's tail, and a person's, with the reasons for a miss."""
