"""Defenses: updates in, verdict out. Imported as `raysim.defenses`; needs neither Ray nor the simulator."""

from raysim.defenses.base import Defense, Server, Verdict
from raysim.defenses.batch import UpdateBatch
from raysim.defenses.fedavg import FedAvg
from raysim.defenses.foolsgold import FoolsGold
from raysim.defenses.guard import defend
from raysim.defenses.history import History
from raysim.defenses.layout import Entry, Layout
from raysim.defenses.median import Median
from raysim.defenses.rfa import RFA
from raysim.defenses.rlr import RLR
from raysim.defenses.settings import SettingError
from raysim.defenses.star_fl import StarFL
from raysim.defenses.trimmed_mean import TrimmedMean

DEFENSES: list[type[Defense]] = [FedAvg, Median, TrimmedMean, RFA, RLR, FoolsGold, StarFL]

__all__ = [
    "DEFENSES",
    "RFA",
    "RLR",
    "Defense",
    "Entry",
    "FedAvg",
    "FoolsGold",
    "History",
    "Layout",
    "Median",
    "Server",
    "SettingError",
    "StarFL",
    "TrimmedMean",
    "UpdateBatch",
    "Verdict",
    "defend",
]
