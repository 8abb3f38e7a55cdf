"""What all parts speak: quantities, traffic, trials, sources and verdicts."""
