# The same experiment with a small model and less local training, for a CPU.
extends: star-fl/fmnist
model: {name: cnn-lite}
train: {epochs: 2, batch_size: 128, lr: 0.05}
