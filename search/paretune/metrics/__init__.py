"""Scores, thresholds and bootstrap standard errors."""
