"""Loading an exported model and predicting with it."""
