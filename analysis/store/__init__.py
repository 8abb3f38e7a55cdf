"""Stored runs: how they are written, and how every released format is read."""
