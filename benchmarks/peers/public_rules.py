"""ByzFL's and Flower's own rules and attacks, each on the input that it takes fastest."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.peers.batch import updates

TRIAL_WIDTH, TAU = 20_000, 15.0
MOST_GATHERED_BYTES = 8e9
Rule = Callable[[Any], Any]


def attackers(clients: int) -> tuple[int, int]:
    """f for most rules, and for Bulyan."""
    return 3 * clients // 10, (clients - 3) // 4


def versions_of(rule: str, clients: int) -> dict[str, Rule]:
    import byzfl
    from flwr.server.strategy import aggregate as old
    from flwr.serverapp.strategy import bulyan, fedtrimmedavg, multikrum

    f, bulyan_f = attackers(clients)

    def results(rows: Any) -> Any:
        return [([row], 1) for row in rows]

    def krum_picks(rows: Any, tolerated: int, count: int) -> list[Any]:
        """Flower's records would add the time to deserialise them."""
        records = [SimpleNamespace(to_numpy_ndarrays=lambda row=row: [row]) for row in rows]
        replies: Any = [Reply(arrays=record) for record in records]
        picked: Any = multikrum.select_multikrum(replies, tolerated, count)
        return [reply["arrays"].to_numpy_ndarrays() for reply in picked]

    def one_pass_bulyan(rows: Any) -> Any:
        picked = krum_picks(rows, bulyan_f, clients - 2 * bulyan_f)
        middle = np.median([arrays[0] for arrays in picked], axis=0)
        return bulyan.aggregate_n_closest_weights([middle], picked, clients - 4 * bulyan_f)[0]

    of_byzfl: dict[str, Rule] = {
        "mean": byzfl.Average(),
        "median": byzfl.Median(),
        "trimmed-mean": byzfl.TrMean(f),
        "krum": byzfl.Krum(f + 1),  # it counts one neighbour more
        "nnm": lambda rows: byzfl.TrMean(f)(byzfl.NNM(f)(rows)),
        "centered-clipping": lambda rows: byzfl.CenteredClipping(tau=TAU)(rows),
        "geometric median": byzfl.GeometricMedian(),
        "attack lie": byzfl.ALittleIsEnough(-1.5),
        "attack ipm": byzfl.InnerProductManipulation(2.0),
    }
    of_flower: dict[str, dict[str, Rule]] = {
        "mean": {"Flower": lambda rows: old.aggregate(results(rows))[0]},
        "median": {"Flower": lambda rows: old.aggregate_median(results(rows))[0]},
        "trimmed-mean": {"Flower": lambda rows: fedtrimmedavg.trim_mean(rows, f / clients)},
        "krum": {"Flower": lambda rows: krum_picks(rows, f, 1)[0][0]},
        "bulyan": {
            "Flower, picking in one pass": one_pass_bulyan,
            "Flower": lambda rows: old.aggregate_bulyan(results(rows), bulyan_f, old.aggregate_krum, to_keep=0)[0],
        },
    }
    own = of_byzfl.get(rule)
    both = {"ByzFL, NumPy": own, "ByzFL, torch": lambda rows: own(torch.from_numpy(rows))} if own else {}
    return both | of_flower.get(rule, {})


class Reply(dict[str, Any]):
    @property
    def array_records(self) -> dict[str, Any]:
        return self


def timed(rule: Rule, rows: Any, repeats: int) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = np.asarray(rule(rows))
        times.append(time.perf_counter() - started)
        if sum(times) > 3:
            break
    return min(times), result


def main(folder: Path, rule: str, clients: int, width: int) -> None:
    """Tries every version on a narrow batch, and times those near the fastest on the whole one."""
    versions, narrow = versions_of(rule, clients), updates(clients, TRIAL_WIDTH)
    trials = {label: timed(version, narrow, 3) for label, version in versions.items()}
    np.savez(folder / "narrow.npz", **{label: result for label, (_, result) in trials.items()})
    scaled = {label: seconds * width / TRIAL_WIDTH for label, (seconds, _) in trials.items()}
    too_large = rule == "nnm" and 4 * clients**2 * width > MOST_GATHERED_BYTES  # ByzFL gathers each row's neighbours
    finalists = [] if too_large else [label for label in scaled if scaled[label] < 3 * min(scaled.values())]
    rows = updates(clients, width)
    whole = {label: timed(versions[label], rows, 3) for label in finalists}
    np.savez(folder / "whole.npz", **{label: result for label, (_, result) in whole.items()})
    measured = {label: seconds for label, (seconds, _) in whole.items()}
    (folder / "seconds.json").write_text(json.dumps({"scaled from the narrow batch": scaled, "measured": measured}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
