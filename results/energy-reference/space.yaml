# spaces/energy.yaml with every default filled in, as it gave front.csv and report.png with 0.1.0 on two cores.
# The run read a local copy of the workbook of Tsanas and Xifara (2012). Its models are not kept here.
data: {path: "https://archive.ics.uci.edu/ml/machine-learning-databases/00242/ENB2012_data.xlsx", test: 0.2, folds: 5, split: random}
inputs: {X1: number, X2: number, X3: number, X4: number, X5: number, X6: number, X7: number, X8: number}
other_columns: infer
heads:
  Y1: {kind: regression, loss: mse, objective: mae, transform: none, output_activation: none, outliers: mask, empty: missing}
  Y2: {kind: regression, loss: mse, objective: mae, transform: none, output_activation: none, outliers: mask, empty: missing}
space:
  trunk_width: [64, 128, 256]
  trunk_depth: {min: 1, max: 4, log: false}
  branch_width: 64
  branch_depth: {min: 0, max: 1, log: false}
  loss_weights: {min: 0.3, max: 3.0, log: true}
  loss_balance: [fixed, uncertainty]
  learning_rate: {min: 0.001, max: 0.02, log: true}
  weight_decay: {min: 0.01, max: 5.0, log: true}
  dropout: [0.0, 0.1, 0.25, 0.5]
  numeric_encoding: [piecewise, robust, standard, periodic]
  activation: [relu, silu]
  epochs: [30, 91, 243, 730]
  optimizer: adam
  schedule: cosine
  batch_size: 32
baseline:
  activation: relu
  learning_rate: 0.001
  optimizer: adam
  schedule: constant
  dropout: 0.0
  weight_decay: 0.0
  batch_size: 32
  epochs: 50
  loss_balance: fixed
  numeric_encoding: standard
  text_encoder: tfidf
  vocabulary: 10000
  embedding_width: 64
  lstm_width: 128
  trunk:
  - {width: 128, activation: relu}
  - {width: 128, activation: relu}
  branches:
    Y1:
    - {width: 64, activation: relu}
    Y2:
    - {width: 64, activation: relu}
    - {width: 32, activation: relu}
  loss_weights: {}
search:
  sampler: tpe
  seed: 0
  early_stopping: true
  finals: true
  costs: []
  limits: []
  front_size: 20
  time: 120.0
  workers_per_gpu: 1
  worker_timeout: 90.0
