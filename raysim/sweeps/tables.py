"""A sweep's results: tidy, with a row for each cell, and summed up over the seeds."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import pyarrow as pa

from raysim.config.layers import canonical_key
from raysim.sweeps.grid import SEED, Labels
from raysim.sweeps.options import Metric, metric_named
from raysim.sweeps.plan import Plan

Grid = list[list[str]]  # a heading, then rows


@dataclass(frozen=True)
class CellResult:
    labels: Labels
    status: str
    message: str | None
    folder: str | None  # below the sweep's
    summary: dict[str, Any]


def tidy_table(results: Sequence[CellResult]) -> pa.Table:
    columns = {axis: _typed([result.labels[axis] for result in results]) for axis in results[0].labels}
    for key in ("status", "message", "folder"):
        columns.setdefault(key, pa.array([getattr(result, key) for result in results], pa.string()))
    for key, value in (item for result in results for item in result.summary.items()):
        if key not in columns and not isinstance(value, dict):
            columns[key] = pa.array([result.summary.get(key) for result in results])
    return pa.table(columns)


class SeedSummary:
    """Each metric's mean and sample deviation over the seeds."""

    def __init__(self, plan: Plan, results: Sequence[CellResult]) -> None:
        self._plan = plan
        self._metrics = [metric_named(name) for name in plan.options.metrics]
        self._axes = [axis.name for axis in plan.axes if canonical_key(axis.name) != SEED]
        self._groups: defaultdict[tuple[str, ...], list[CellResult]] = defaultdict(list)
        for result in results:
            self._groups[tuple(result.labels[axis] for axis in self._axes)].append(result)

    def printed(self) -> tuple[Grid, int]:
        """The table for reading, and how many of its columns hold labels."""
        across = [axis for axis in self._axes if canonical_key(axis) == canonical_key(self._plan.options.columns)]
        down = [axis for axis in self._axes if axis not in across]
        rows: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for group in self._groups.values():
            labels = group[0].labels
            prefix = "".join(f"{labels[axis]} " for axis in across)
            row = rows[tuple(labels[axis] for axis in down)]
            row |= {f"{prefix}{metric.label}": _mean_and_deviation(group, metric) for metric in self._metrics}
            row |= {f"{prefix}{name} (paper)": text for name, text in self._published(group).items()}
        headings = list(dict.fromkeys(heading for row in rows.values() for heading in row))
        headings.sort(key=lambda heading: heading.endswith(" (paper)"))
        body = [[*labels, *(row.get(heading, "") for heading in headings)] for labels, row in rows.items()]
        return [[*down, *headings], *body], len(down)

    def numeric(self) -> Grid:
        """The table for a spreadsheet: one number in each field."""
        published = list(dict.fromkeys(name for group in self._groups.values() for name in self._published(group)))
        figures = [f"{metric.label} {part}" for metric in self._metrics for part in ("mean", "deviation")]
        grid = [[*self._axes, "status", "runs", *figures, *(f"{name} (paper)" for name in published)]]
        for labels, group in self._groups.items():
            spreads = (_spread(_values(group, metric)) for metric in self._metrics)
            numbers = ["" if number is None else f"{number:.6g}" for spread in spreads for number in spread]
            done = sum(result.status == "done" for result in group)
            paper = self._published(group)
            grid.append([*labels, _status(group), str(done), *numbers, *(paper.get(name, "") for name in published)])
        return grid

    def _published(self, group: list[CellResult]) -> dict[str, str]:
        figures = self._plan.published_for(group[0].labels)
        return {metric.label: figures[metric.label] for metric in self._metrics if metric.label in figures}


def _mean_and_deviation(group: list[CellResult], metric: Metric) -> str:
    values = _values(group, metric)
    if not values:
        return "-" if any(result.status == "done" for result in group) else _status(group)
    text = " ± ".join(f"{number:.{metric.decimals}f}" for number in _spread(values) if number is not None)
    return text if len(values) == len(group) else f"{text} ({len(values)} of {len(group)})"


def _values(group: list[CellResult], metric: Metric) -> list[float]:
    return [metric.scale * value for result in group if (value := result.summary.get(metric.key)) is not None]


def _spread(values: list[float]) -> tuple[float | None, float | None]:
    return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


def _status(group: list[CellResult]) -> str:
    return next((result.status for result in group if result.status != "done"), "done")


def _typed(labels: list[str]) -> pa.Array:
    texts = pa.array(labels, pa.string())
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return texts.cast(kind)
    return texts
