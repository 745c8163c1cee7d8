"""Exporting a model: its Keras file and card, and further formats, each verified in its runtime."""
