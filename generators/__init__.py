"""Describes traffic, starts an engine on a host, and reads its events."""
