"""The space file, as one frozen and validated object."""
