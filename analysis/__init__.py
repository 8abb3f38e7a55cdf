"""Statistics, figures, reports and stored runs."""
