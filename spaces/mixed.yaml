# What do the loss weights do? One network on simulated sensors, with the weights swept from 1:100 to 100:1.
data:
  example: mixed
heads:
  amount:
    kind: regression
    objective: r2
    loss_weights: {min: 0.01, max: 100, log: true, points: 9}
  faulty:
    kind: binary
    objective: f1  # its precision and recall are recorded too, at the threshold that is best for f1
    loss_weights: 1

# Under the grid sampler, whatever is not given here stays as in the baseline.
space:
  trunk_width: 128
  trunk_depth: 2
  branch_depth: 0

# It is also the sweep's middle point, which is not trained a second time.
baseline:
  trunk: [128, 128]
  activation: relu
  epochs: 50
  batch_size: 32

search:
  sampler: grid
  early_stopping: false
  finals: false
