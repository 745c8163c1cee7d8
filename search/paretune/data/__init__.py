"""Tables, column kinds and splits."""
