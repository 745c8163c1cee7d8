"""The compiled training loop. It knows nothing of Ray or Optuna."""
