"""Drives an OSNT card, as the capture side of an experiment or as its reference source."""
