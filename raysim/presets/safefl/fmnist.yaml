# SafeFL with 100 clients, all in every round, and 30% attackers.
rounds: 50
eval_every: 5
data: {name: fmnist}
model: {name: cnn-lite}
clients: {count: 100}
train: {epochs: 1, batch_size: 64, lr: 0.05}
attack: {name: fang-trim, fraction: 0.3}
defense: {name: safefl-cl}
