"""Objectives, dominance and hypervolume, as plain array functions. Lower is better throughout."""
