# FLDetector's own setting: 100 clients, one full-batch step each in every round, and 28% attackers.
rounds: 100
eval_every: 5
data: {name: fmnist}
model: {name: cnn-lite, dropout: 0}
clients: {count: 100}
train: {epochs: 1, batch_size: 60000, lr: 0.1}
attack: {name: model-replacement, fraction: 0.28}
defense: {name: fldetector}
