# The paper's Fashion-MNIST experiment: STAR-FL against a backdoor from 30% of the clients.
rounds: 30
data: {name: fmnist}
partition: {name: iid}
model: {name: cnn}
clients: {count: 20, per_round: 10}
train: {epochs: 5, batch_size: 256, lr: 0.1, momentum: 0.9, clip_norm: 10}
attack: {name: badnets, fraction: 0.3, every: 3, source: 5, target: 7}
defense: {name: star-fl}
