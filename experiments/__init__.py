"""Testbeds, and one short script for each experiment."""
