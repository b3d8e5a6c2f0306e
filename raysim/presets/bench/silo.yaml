# Speed workload: a few large clients on the paper's CNN.
rounds: 4
eval_every: 0
data: {name: fmnist}
model: {name: cnn}
clients: {count: 20, per_round: 10}
train: {epochs: 1, batch_size: 256, lr: 0.05}
defense: {name: fedavg}
