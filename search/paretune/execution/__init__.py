"""Runs a search on Ray Tune. All use of Ray is in this package."""
