"""The two tables of a run: a row for each round, and a row for each participant of each round."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from raysim.defenses import UpdateBatch, Verdict

PHASES = ("train", "attack", "defense", "evaluate", "record", "checkpoint")
ROUNDS_SCHEMA = pa.schema(
    {
        "round": pa.int64(),
        **dict.fromkeys(("main_accuracy", "base_accuracy", "asr", "loss", "train_loss"), pa.float64()),
        **dict.fromkeys(("participants", "attacking", "accepted", "invalid"), pa.int64()),
        **dict.fromkeys(("skipped", "restarted"), pa.bool_()),
        **dict.fromkeys(("seconds", *(f"seconds_{phase}" for phase in PHASES)), pa.float64()),
        "class_accuracy": pa.list_(pa.float64()),
    }
)
CLIENTS_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("round", "client"), pa.int64()),
        **dict.fromkeys(("malicious", "attacking", "accepted", "invalid", "banned"), pa.bool_()),
        "samples": pa.int64(),
        "train_loss": pa.float32(),
    }
)


def client_rows(
    round: int,
    batch: UpdateBatch,
    verdict: Verdict,
    valid: Tensor,
    losses: Tensor,
    turned_away: list[int],
    malicious: Container[int],
    attacking: Container[int],
) -> pa.Table:
    """The participants' rows, then those of the banned clients that would have joined."""

    def rows(clients: list[int], **columns: Any) -> pa.Table:
        truth = {
            "malicious": [c in malicious for c in clients],
            "attacking": [c in attacking for c in clients],
        }
        return pa.table({"round": [round] * len(clients), "client": clients, **truth, **columns})

    measured = {
        "accepted": verdict.accepted,
        "invalid": ~valid,
        "samples": batch.samples,
        "train_loss": losses,
    }
    columns = {name: values.numpy() for name, values in (measured | dict(verdict.scores)).items()}
    parts = [rows(batch.clients.tolist(), banned=[False] * len(batch), **columns)]
    if turned_away:
        no, yes = [False] * len(turned_away), [True] * len(turned_away)
        parts.append(rows(turned_away, accepted=no, invalid=no, banned=yes))
    return _stack(parts)


def _stack(parts: list[pa.Table]) -> pa.Table:
    """Scores that a part lacks become null."""
    return pa.concat_tables([CLIENTS_SCHEMA.empty_table(), *parts], promote_options="default")


@dataclass
class Tables:
    rounds: list[dict[str, Any]] = field(default_factory=list)
    clients: list[pa.Table] = field(default_factory=list)

    @property
    def round(self) -> int:
        """The last round that has been played."""
        return len(self.rounds)

    def add(self, clients: pa.Table, verdict: Verdict, seconds: dict[str, float]) -> None:
        joined = clients.filter(pc.invert(clients["banned"]))
        losses = joined["train_loss"]
        self.clients.append(clients)
        # Kept apart, each round's small allocations would pin that round's freed tensors in the heap.
        while len(self.clients) > 1 and len(self.clients[-2]) < 2 * len(self.clients[-1]):
            self.clients[-2:] = [_stack(self.clients[-2:]).combine_chunks()]
        self.rounds.append(
            {
                "round": self.round + 1,
                "train_loss": pc.mean(losses.filter(pc.is_finite(losses))).as_py(),
                "participants": len(joined),
                **{name: pc.sum(joined[name]).as_py() for name in ("attacking", "accepted", "invalid")},
                "skipped": verdict.update is None,
                "restarted": verdict.restart,
                "seconds": sum(seconds.values()),
                **{f"seconds_{phase}": seconds.get(phase, 0.0) for phase in PHASES},
            }
        )

    def add_evaluation(self, metrics: dict[str, Any], seconds: float) -> None:
        row = self.rounds[-1]
        row.update(metrics, seconds=row["seconds"] + seconds, seconds_evaluate=seconds)

    def rounds_table(self) -> pa.Table:
        return pa.Table.from_pylist(self.rounds, ROUNDS_SCHEMA)

    def clients_table(self) -> pa.Table:
        return _stack(self.clients)
