# No trunk: each head has a branch of its own, straight on 784 pixels.
# The digits are those of Alpaydin and Kaynak (1998), which scikit-learn bundles, enlarged to 28×28.
data:
  example: digits
heads:
  digit: {kind: multiclass, activation: relu}
  parity: {kind: binary, activation: tanh}
space:
  trunk_depth: 0
  branch_depth: {min: 1, max: 2}
  branch_width: {min: 8, max: 128, log: true}
  numeric_encoding: standard
  batch_size: 128
  epochs: 30
baseline:
  branches:
    digit: [{width: 8, activation: relu}]
    parity: [{width: 16, activation: tanh}]
  optimizer: rmsprop
  epochs: 30
  batch_size: 128
search:
  time: 120s
