"""Datasets, and their partition among clients."""

from raysim.data.digits import Digits
from raysim.data.fashion_mnist import FashionMNIST
from raysim.data.images import Dataset, Images, Split
from raysim.data.partition import IID, Dirichlet, Partition

DATASETS: list[type[Dataset]] = [Digits, FashionMNIST]
PARTITIONS: list[type[Partition]] = [IID, Dirichlet]

__all__ = [
    "DATASETS",
    "IID",
    "PARTITIONS",
    "Dataset",
    "Digits",
    "Dirichlet",
    "FashionMNIST",
    "Images",
    "Partition",
    "Split",
]
