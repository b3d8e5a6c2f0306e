"""Datasets, and their partition among clients."""

from raysim.data.digits import Digits
from raysim.data.images import Dataset, Images, Split
from raysim.data.named import CIFAR10, CIFAR100, FEMNIST, MNIST, STL10, FashionMNIST, TinyImageNet
from raysim.data.own import Parquet
from raysim.data.partition import IID, Classes, Dirichlet, Partition, Writer

DATASETS: list[type[Dataset]] = [Digits, MNIST, FashionMNIST, FEMNIST, CIFAR10, CIFAR100, STL10, TinyImageNet, Parquet]
PARTITIONS: list[type[Partition]] = [IID, Dirichlet, Classes, Writer]

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "DATASETS",
    "FEMNIST",
    "IID",
    "MNIST",
    "PARTITIONS",
    "STL10",
    "Classes",
    "Dataset",
    "Digits",
    "Dirichlet",
    "FashionMNIST",
    "Images",
    "Parquet",
    "Partition",
    "Split",
    "TinyImageNet",
    "Writer",
]
