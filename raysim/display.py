"""Results and the catalogue, as tables on standard output."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from raysim.config import CATALOG, dump_yaml, presets, to_tree
from raysim.config.typed import canonical_name, nearest
from raysim.defenses.settings import Component, Settings
from raysim.errors import RaysimError
from raysim.progress import LIVE_METRICS, percent
from raysim.results.result import Result
from raysim.results.summary import TAIL_ROUNDS
from raysim.sweeps.api import SweepResult

DETECTION = {"DACC": "dacc", "FPR": "fpr", "FNR": "fnr"}

console = Console(markup=False, highlight=False, emoji=False)


def say(text: str) -> None:
    console.print(text, soft_wrap=True)


def show_result(result: Result) -> None:
    summary = result.summary
    table = _rates_table(*LIVE_METRICS)
    table.add_row(f"round {summary['rounds']}", *(percent(summary[name]) for name in LIVE_METRICS.values()))
    if result.config.eval_every == 1:
        table.add_row(f"mean of the last {min(TAIL_ROUNDS, summary['rounds'])}", *_tail_means(result))
    console.print(table)
    say("Detection: " + ", ".join(f"{label} {percent(summary[name])}" for label, name in DETECTION.items()))
    if summary["invalid_updates"]:
        say(f"{summary['invalid_updates']} updates were rejected as invalid: not finite, or a negative variance.")
    if summary["skipped_rounds"]:
        say(f"{summary['skipped_rounds']} rounds left the model as it was, for want of accepted updates.")
    say(f"{summary['seconds_per_round']:.3g} s a round. Results are in {result.folder}")


def show_comparison(results: Mapping[str, Result]) -> None:
    table = _rates_table(*LIVE_METRICS, "FPR", "FNR")
    for label, result in results.items():
        table.add_row(label, *_tail_means(result), percent(result.summary["fpr"]), percent(result.summary["fnr"]))
    console.print(table)


def show_sweep(result: SweepResult, style: str) -> None:
    """The table goes to standard output, and remarks on it to standard error."""
    if style == "text":
        (heading, *rows), label_columns = result.summary.printed()
        table = Table(*heading, box=box.SIMPLE_HEAD)
        for column in table.columns[label_columns:]:
            column.justify = "right"
        for row in rows:
            table.add_row(*row)
        # Never cut figures to fit a narrow terminal or a pipe.
        Console(markup=False, highlight=False, emoji=False, width=10_000).print(table)
    else:
        print(getattr(result, style)(), end="")
    for cell in result.cells:
        if cell.status != "done":
            labels = ", ".join(f"{axis}={label}" for axis, label in cell.labels.items())
            print(f"{cell.status}: {labels}: {cell.message}", file=sys.stderr)
    print(f"Results are in {result.folder}", file=sys.stderr)


def show_catalog() -> None:
    listing = {"Presets": {name: _first_comment(file) for name, file in presets().items()}}
    for family, members in CATALOG.items():
        listing[f"{family.__name__}s"] = {member.name: _description(member).partition("\n")[0] for member in members}
    for heading, entries in listing.items():
        table = Table(heading, "", box=None)
        table.columns[0].min_width = max(map(len, presets()))
        for name, description in entries.items():
            table.add_row(name, description)
        console.print(table, "")
    say("raysim list NAME shows the settings of one of these.")


def show_entry(name: str) -> None:
    members = {member.name: member for family in CATALOG.values() for member in family}
    name = canonical_name(name)
    if name in presets():
        say(presets()[name].read_text(encoding="utf-8").rstrip())
    elif name in members:
        member = members[name]
        nested = [type(field.default) for field in fields(member) if isinstance(field.default, Settings)]
        explained: list[type[Settings]] = [
            cls for cls in member.__mro__ if issubclass(cls, Component) and cls is not Component
        ]
        explained += [cls for cls in nested if not issubclass(cls, Component)]
        # A family's docstring is for those who extend it, unless the family has settings of its own.
        for cls in explained:
            if cls is member or (fields(cls) and "name" not in vars(cls)):
                say(f"{_description(cls)}\n")
        defaults = {field.name: to_tree(field.default) for field in fields(member)}
        say(dump_yaml({"name": name} | defaults).rstrip())
    else:
        raise RaysimError(f"nothing is called {name!r}; {nearest(name, [*presets(), *members])}")


def _rates_table(*headings: str) -> Table:
    table = Table("", *headings, box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _tail_means(result: Result) -> list[str]:
    return [percent(result.summary[f"{name}_last{TAIL_ROUNDS}"]) for name in LIVE_METRICS.values()]


def _description(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "")


def _first_comment(file: Path) -> str:
    return file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
