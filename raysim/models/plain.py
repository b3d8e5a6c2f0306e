"""Models that are a plain sequence of layers."""

from itertools import pairwise
from math import prod

import torch
from torch import nn

from raysim.models.base import ImageShape, Model


class CNN(Model):
    """STAR-FL's Fashion-MNIST model: 3×3 convolutions to 32 and 64 channels, max-pool, a layer of 128."""

    name = "cnn"
    dropout: float = 0.5

    def check(self) -> None:
        self.require("dropout", 0 <= self.dropout < 1, "at least 0 and below 1")

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential(
            nn.Conv2d(image_shape[0], 32, 3),
            nn.ReLU(),
            nn.Conv2d(32, 64, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
        )
        return features + nn.Sequential(
            nn.Dropout(self.dropout),
            nn.Linear(_width(features, image_shape), 128),
            nn.ReLU(),
            nn.Dropout(self.dropout),
            nn.Linear(128, classes),
        )


class CNNLite(CNN):
    """For experiments on a CPU: stride-2 convolutions to 8 and 16 channels, a layer of 64."""

    name = "cnn-lite"
    dropout: float = 0.25

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential(
            nn.Conv2d(image_shape[0], 8, 5, stride=2),
            nn.ReLU(),
            nn.Conv2d(8, 16, 3, stride=2),
            nn.ReLU(),
            nn.Flatten(),
        )
        return features + nn.Sequential(
            nn.Linear(_width(features, image_shape), 64),
            nn.ReLU(),
            nn.Dropout(self.dropout),
            nn.Linear(64, classes),
        )


class CifarCNN(CNN):
    """STAR-FL's CIFAR-10 model: pooled 3×3 convolutions to 64, 128 and 256 channels, then layers of 128 and 256."""

    name = "cifar-cnn"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential()
        for channels, following in pairwise((image_shape[0], 64, 128, 256)):
            features.extend([nn.Conv2d(channels, following, 3), nn.ReLU(), nn.MaxPool2d(2)])
        features.append(nn.Flatten())
        return features + nn.Sequential(
            nn.Dropout(self.dropout),
            nn.Linear(_width(features, image_shape), 128),
            nn.ReLU(),
            nn.Dropout(self.dropout),
            nn.Linear(128, 256),
            nn.ReLU(),
            nn.Dropout(self.dropout),
            nn.Linear(256, classes),
        )


class LeNet(Model):
    """Pooled 5×5 convolutions to 6 and 16 channels, then layers of 120 and 84."""

    name = "lenet"

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        features = nn.Sequential(
            nn.Conv2d(image_shape[0], 6, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
        )
        return features + _perceptron(_width(features, image_shape), (120, 84), classes)


class MLP(Model):
    """Fully connected layers of the widths in `hidden`, with ReLU."""

    name = "mlp"
    hidden: tuple[int, ...] = (200, 200)

    def check(self) -> None:
        self.require("hidden", all(width >= 1 for width in self.hidden), "a list of widths of at least 1")

    def build(self, image_shape: ImageShape, classes: int) -> nn.Module:
        return nn.Sequential(nn.Flatten()) + _perceptron(prod(image_shape), self.hidden, classes)


def _perceptron(width: int, hidden: tuple[int, ...], classes: int) -> nn.Sequential:
    layers = nn.Sequential()
    for following in hidden:
        layers.extend([nn.Linear(width, following), nn.ReLU()])
        width = following
    return layers.append(nn.Linear(width, classes))


def _width(features: nn.Module, image_shape: ImageShape) -> int:
    return features(torch.zeros(1, *image_shape)).shape[1]
