"""Who earned what: contribution measures and rewards."""

from raysim.contribution.base import Contribution, NoContribution, Payroll

CONTRIBUTIONS: list[type[Contribution]] = [NoContribution]
__all__ = ["CONTRIBUTIONS", "Contribution", "NoContribution", "Payroll"]
