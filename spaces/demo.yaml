# What `make demo` runs. The buildings are simulated, by paretune itself.
data:
  example: buildings
heads: [heating_load, cooling_load]
baseline:
  trunk: [128, 128]
  branches: {heating_load: [64], cooling_load: [64, 32]}
search:
  time: 60s
