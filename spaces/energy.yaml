# Heating (Y1) and cooling (Y2) loads of 768 building shapes: Tsanas and Xifara (2012), UCI data set 242.
# Each run downloads the workbook. `--data FILE` uses a local copy instead.
data:
  path: https://archive.ics.uci.edu/ml/machine-learning-databases/00242/ENB2012_data.xlsx
  # The copy that the benchmarks use has this digest. It has not been compared with the file at that address.
  # sha256: 0089fcffc1415e41e2ff63730cca5280efe54fc43d722dfde1b0aaa808e35dc4
heads:
  Y1: {loss: mse, objective: mae}
  Y2: {loss: mse, objective: mae}

# Runs as trial 0 and is never stopped early, so the report shows what the search gained over it.
baseline:
  trunk: [128, 128]
  branches: {Y1: [64], Y2: [64, 32]}
  activation: relu
  optimizer: adam
  epochs: 50
  batch_size: 32

search:
  time: 120s
