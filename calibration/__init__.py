"""Offsets and their uncertainty. Nothing here sends a packet."""
