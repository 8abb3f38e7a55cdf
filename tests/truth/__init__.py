"""The truth test's parts: drawing a case, running it, reading the log, and checking."""
