# Speed workload: many small clients on LeNet.
extends: bench/silo
rounds: 16
model: {name: lenet}
clients: {count: 500, per_round: 100}
train: {batch_size: 10}
