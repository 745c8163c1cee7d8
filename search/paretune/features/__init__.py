"""Fitted preprocessing of inputs and targets."""
