"""Defenses that average updates with each other before their rule sees them."""

from dataclasses import replace
from math import ceil
from typing import Any

import torch
from torch.nn.functional import pad

from raysim.defenses.base import Defense, Server, Verdict
from raysim.defenses.batch import UpdateBatch
from raysim.defenses.krum import distances_within
from raysim.defenses.median import Median
from raysim.defenses.nesting import Nesting
from raysim.defenses.tolerance import Tolerant
from raysim.defenses.trimmed_mean import TrimmedMean


class NNM(Tolerant, Nesting):
    """Nearest-neighbour mixing: averages each update with those nearest to it, ahead of another rule.

    Replace each update with the mean of its n − f nearest, itself included, and give these n means to the
    rule. A client counts as accepted if it is part of a mean that the rule accepts.

    Paper: Allouah et al., "Fixing by Mixing: A Recipe for Optimal Byzantine ML under Heterogeneity".
    Follows: LPD-EPFL/byzfl.
    Assumes: at most f attackers in the round, n ≥ 2f + 1, and a robust rule.
    Departs: ties go to the lower client id, and the default rule is our choice.

    f: the attackers to tolerate. `auto` is 30% of the round, rounded down. A number also holds for a rule
        whose own f is `auto`.
    rule: aggregates the means. Its scores are not kept, since they belong to no one client.
    """

    name = "nnm"
    rule: Defense = TrimmedMean()

    def init(self, server: Server) -> Any:
        return super(NNM, self._with_one_f()).init(server)

    def check_threat(self, share: float, per_round: int) -> None:
        super(NNM, self._with_one_f()).check_threat(share, per_round)

    def aggregate(self, batch: UpdateBatch, server: Server, state: Any) -> Verdict:
        distances = distances_within(batch).fill_diagonal_(-1)  # a copy of an update must not displace it
        members = batch.lowest(distances, len(batch) - self.attackers(len(batch)))
        means = replace(batch, updates=batch.updates.mixed(members / members.sum(1, keepdim=True)))
        verdict = self._with_one_f().rule.aggregate(means, server, state)
        return Verdict(verdict.update, members[verdict.accepted].any(0), {"mixed_into": members.double().mean(0)})

    def _with_one_f(self) -> "NNM":
        if isinstance(self.rule, Tolerant) and self.rule.f == "auto":
            return replace(self, rule=replace(self.rule, f=self.f))
        return self


class Bucketing(Nesting):
    """Averages the updates in random groups, ahead of another rule.

    Shuffle the updates, cut them into buckets of s, of which the last may be short, and give the ⌈n/s⌉
    means to the rule. A client counts as accepted if the rule accepts its bucket.

    Paper: Karimireddy et al., "Byzantine-Robust Learning on Heterogeneous Datasets via Bucketing".
    Follows: LPD-EPFL/byzfl and vio1etus/FLPoison.
    Assumes: a rule that holds with as many tainted buckets as there are attackers. So the median needs
        under 1/(2s) of the round to attack, and a rule's `auto` f, 30% of the buckets, is often too few.
    Departs: the default rule is our choice.

    size: s.
    rule: aggregates the means. It sees buckets and never clients, so it can neither score nor ban those.
    """

    name = "bucketing"
    size: int = 2
    rule: Defense = Median()

    def check(self) -> None:
        self.require("size", self.size >= 1, "at least 1")

    def init(self, server: Server) -> Any:
        return super().init(self._of_buckets(server))

    def check_threat(self, share: float, per_round: int) -> None:
        buckets = ceil(per_round / self.size)
        super().check_threat(min(share * per_round / buckets, 1), buckets)

    def aggregate(self, batch: UpdateBatch, server: Server, state: Any) -> Verdict:
        shuffled = torch.from_numpy(server.rng("buckets").permutation(len(batch)))
        places, size = shuffled[batch.clients.argsort().argsort()], min(self.size, len(batch))
        members = pad(places.argsort(), (0, -len(batch) % size), value=-1).view(-1, size)
        real = members >= 0  # the rest pad the last bucket, with no weight
        means = batch.updates.mixed(real / real.sum(1, keepdim=True), members)
        buckets = UpdateBatch(means, torch.arange(len(members)), (real * batch.samples[members]).sum(1))
        verdict, bucket_of = self.rule.aggregate(buckets, self._of_buckets(server), state), places // size
        return Verdict(verdict.update, verdict.accepted[bucket_of], {"bucket": bucket_of})

    def _of_buckets(self, server: Server) -> Server:
        return replace(server, per_round=ceil(server.per_round / self.size))
