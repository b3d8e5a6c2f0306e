# Speed workload: 200 updates a round under the median.
extends: bench/silo
rounds: 16
model: {name: mlp}
clients: {count: 1000, per_round: 200}
train: {batch_size: 20}
defense: {name: median}
