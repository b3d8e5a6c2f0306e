# The paper's CIFAR-100 experiment: ResNet-18 on skewed data, with scaled updates in every round.
extends: star-fl/cifar10
data: {name: cifar100}
partition: {name: dirichlet, alpha: 0.7}
model: {name: resnet18}
train: {batch_size: 128}
attack: {name: model-replacement, every: 1}
defense: {name: star-fl, clusters: gap}
