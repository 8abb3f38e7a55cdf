"""Figures from samples and captures, and comparisons between them."""
