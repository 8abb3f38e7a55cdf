"""Each module here is an experiment. It uses only the public API, so a copy of it runs alike."""
