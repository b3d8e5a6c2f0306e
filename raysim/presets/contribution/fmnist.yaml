# Exact Shapley values for 10 clients whose labels are from 0 to 90% wrong.
rounds: 5
data: {name: fmnist, holdout: 1000}
model: {name: cnn-lite}
clients: {count: 10, label_noise: 0.9}
train: {epochs: 1, batch_size: 128, lr: 0.05, momentum: 0.9}
contribution: {name: shapley}
