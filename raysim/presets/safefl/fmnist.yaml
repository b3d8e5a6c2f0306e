# SafeFL with 100 clients, all in every round, and 30% attackers.
rounds: 45
data: {name: fmnist}
model: {name: cnn-lite}
clients: {count: 100}
train: {epochs: 1, batch_size: 32, lr: 0.05}
attack: {name: fang-trim, fraction: 0.3}
defense: {name: safefl-cl}
