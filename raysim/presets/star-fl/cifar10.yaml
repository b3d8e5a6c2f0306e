# The paper's CIFAR-10 experiment: a backdoor that turns dogs into horses.
extends: star-fl/fmnist
rounds: 100
data: {name: cifar10}
model: {name: cifar-cnn}
train: {epochs: 2}
