"""A candidate's network and losses, for the compiled loop and as a Keras model."""
