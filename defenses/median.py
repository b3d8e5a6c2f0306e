from raysim.defenses import kernels
from raysim.defenses.base import Defense, Server, Verdict
from raysim.defenses.batch import UpdateBatch


class Median(Defense):
    """The median of each coordinate, unweighted.

    Yin et al., "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates".
    It needs an honest majority in the round. An even count gives the mean of the two middle values.
    """

    name = "median"

    def aggregate(self, batch: UpdateBatch, server: Server, state: None) -> Verdict:
        return Verdict.accept_all(kernels.median(batch.updates), batch)
