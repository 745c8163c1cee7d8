# The smallest search: y = x + 10, for 50 values of x. The last fifth are the test rows, so it must extrapolate.
data:
  example: line
  split: order
  test: 0.2
heads:
  y: {loss: mae, objective: mae}
space:
  trunk_depth: 0
  branch_depth: 0
  numeric_encoding: standard
  optimizer: [sgd, adam]
  learning_rate: {min: 0.001, max: 0.3, log: true}
  weight_decay: 0
  dropout: 0
  epochs: 100
baseline:
  optimizer: sgd
  learning_rate: 0.01
  epochs: 100
search:
  trials: 30
