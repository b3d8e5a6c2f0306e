"""Attacks: triggers, schedules and the steps that poison. Imported as `raysim.attacks`."""

from raysim.attacks.badnets import BadNets
from raysim.attacks.base import Attack, NoAttack
from raysim.attacks.steps import Attacker, DataStep, Samples, Step, TrainingStep, UpdateStep
from raysim.attacks.trigger import Trigger

ATTACKS: list[type[Attack]] = [NoAttack, BadNets]

__all__ = [
    "ATTACKS",
    "Attack",
    "Attacker",
    "BadNets",
    "DataStep",
    "NoAttack",
    "Samples",
    "Step",
    "TrainingStep",
    "Trigger",
    "UpdateStep",
]
