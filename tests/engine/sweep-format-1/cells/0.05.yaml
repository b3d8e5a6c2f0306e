seed: 0
rounds: 2
eval_every: 1
checkpoint_seconds: 60.0
trace_memory: false
data:
  name: digits
  path: null
  holdout: auto
partition:
  name: iid
model:
  name: mlp
  hidden:
  - 2
clients:
  count: 2
  per_round: 2
  label_noise: 0.0
train:
  epochs: 5
  batch_size: 32
  lr: 0.05
  momentum: 0.9
  clip_norm: null
  crop: 0
  flip: false
attack:
  name: none
  fraction: 0.3
  every: 3
  start: null
  stop: null
  forced: 0
  source: 5
  target: 7
  trigger:
    shape: plus
    size: auto
    pattern: null
    row: auto
    column: auto
    value: auto
  knowledge: full
  fake: false
  epochs: null
  lr: null
defense:
  name: median
contribution:
  name: none
  budget: 1.0
engine:
  address: null
  actors: auto
  gpus_per_actor: auto
  cohort: 1
  threads: 1
