"""Who takes part in a round, and with whom each of them trains."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray

from raysim.defenses.streams import stream
from raysim.training.host import Cohort


def draw_clients(seed: int, round: int, admitted: NDArray[np.bool_], count: int) -> tuple[list[int], list[int]]:
    """The round's participants, and the banned clients that would have been among them; both sorted."""
    queue = stream(seed, "participants", round).permutation(len(admitted))
    turned_away = queue[:count][~admitted[queue[:count]]]
    return sorted(queue[admitted[queue]][:count].tolist()), sorted(turned_away.tolist())


def form_cohorts(
    round: int,
    clients: Sequence[int],
    sizes: NDArray[np.int64],
    most: int,
    attacking: dict[int, int],
    apart: bool,
) -> list[Cohort]:
    """Cohorts of at most `most` clients. Like shard sizes go together, and the longest work comes first."""
    by_size = sorted(clients, key=lambda client: -sizes[client])
    groups = [[c for c in by_size if (c in attacking) == hostile] for hostile in (True, False)] if apart else [by_size]
    cohorts = [part.tolist() for group in groups if group for part in np.array_split(group, ceil(len(group) / most))]
    return [Cohort(round, tuple(members), {c: attacking[c] for c in members if c in attacking}) for members in cohorts]
