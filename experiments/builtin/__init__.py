"""One module for each experiment. They use only the public API, as a copy of one does."""
