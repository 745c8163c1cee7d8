# Searches the model in own_model.py, on simulated sensors.
data:
  example: mixed
  validation: 0.2
heads: [amount, faulty]
model: own_model.py:build
space:
  width: [32, 64, 128]  # `width` and `blocks` are this model's own hyperparameters
  blocks: {min: 1, max: 3}
  dropout: [0, 0.1]
  numeric_encoding: standard
  epochs: 40
search:
  time: 120s
