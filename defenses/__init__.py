"""Defenses: updates in, verdict out. Imported as `raysim.defenses`; needs neither Ray nor the simulator."""

from raysim.defenses.base import Defense, Server, Verdict
from raysim.defenses.batch import UpdateBatch
from raysim.defenses.fedavg import FedAvg
from raysim.defenses.guard import defend
from raysim.defenses.history import History
from raysim.defenses.layout import Entry, Layout
from raysim.defenses.median import Median
from raysim.defenses.settings import SettingError
from raysim.defenses.star_fl import StarFL

DEFENSES: list[type[Defense]] = [FedAvg, Median, StarFL]

__all__ = [
    "DEFENSES",
    "Defense",
    "Entry",
    "FedAvg",
    "History",
    "Layout",
    "Median",
    "Server",
    "SettingError",
    "StarFL",
    "UpdateBatch",
    "Verdict",
    "defend",
]
