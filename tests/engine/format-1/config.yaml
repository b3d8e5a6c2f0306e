seed: 0
rounds: 4
eval_every: 1
checkpoint_seconds: 60.0
data:
  name: digits
  path: null
partition:
  name: iid
model:
  name: mlp
  hidden:
  - 8
clients:
  count: 4
  per_round: null
train:
  epochs: 5
  batch_size: 32
  lr: 0.05
  momentum: 0.9
  clip_norm: null
attack:
  name: badnets
  fraction: 0.25
  every: 3
  start: null
  stop: null
  source: 5
  target: 7
  trigger:
    shape: plus
    size: 3
    pattern: null
    row: 0
    column: 0
    value: 255
  poison_rate: 1.0
defense:
  name: star-fl
  spatial: true
  temporal: true
  vote: true
  clusters: 2
  similarity: updates
  outlier_distance: 4.0
  beta: 0.9
  threshold: auto
  rate: 1.0
  rule:
    name: fedavg
    weights: samples
engine:
  address: null
  actors: auto
  gpus_per_actor: auto
  cohort: 2
  threads: 1
