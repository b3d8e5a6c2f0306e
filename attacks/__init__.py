"""Attacks: triggers, schedules and the steps that poison. Imported as `raysim.attacks`."""

from raysim.attacks.adaptive import Adaptive
from raysim.attacks.badnets import BadNets
from raysim.attacks.base import THREAT_MODEL, Attack, NoAttack
from raysim.attacks.coalition import Coalition, Turn
from raysim.attacks.composition import Combined, Hybrid
from raysim.attacks.dba import DBA
from raysim.attacks.goals import Goal
from raysim.attacks.label_flip import LabelFlip
from raysim.attacks.replacement import ModelReplacement
from raysim.attacks.steps import Attacker, DataStep, Step, TrainingStep, UpdateStep
from raysim.attacks.trigger import Trigger
from raysim.defenses.local_model import Samples

ATTACKS: list[type[Attack]] = [NoAttack, BadNets, ModelReplacement, DBA, Adaptive, LabelFlip, Combined, Hybrid]

__all__ = [
    "ATTACKS",
    "DBA",
    "THREAT_MODEL",
    "Adaptive",
    "Attack",
    "Attacker",
    "BadNets",
    "Coalition",
    "Combined",
    "DataStep",
    "Goal",
    "Hybrid",
    "LabelFlip",
    "ModelReplacement",
    "NoAttack",
    "Samples",
    "Step",
    "TrainingStep",
    "Trigger",
    "Turn",
    "UpdateStep",
]
