# Searches the Keras script in script.py, which loads its own data.
train: script.py:train
objectives: {val_price_mae: minimize, val_sold_auc: maximize}
space:
  layers: [[32], [64, 32], [128, 64]]
  learning_rate: {min: 0.001, max: 0.03, log: true}
  optimizer: [adam, sgd]
  momentum: {min: 0.5, max: 0.95, step: 0.05, when: {optimizer: sgd}}
search:
  time: 90s
