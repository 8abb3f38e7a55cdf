"""The steps that a trial goes through."""
