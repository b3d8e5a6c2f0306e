"""A table of text as Markdown, LaTeX and CSV. Labels are the user's, and stay text in each."""

import csv
import io
import re

from raysim.sweeps.tables import Grid

LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after a line break they would be its options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def as_markdown(grid: Grid, label_columns: int) -> str:
    heading, *rows = ([re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(text)) for text in row] for row in grid)
    rule = ["---"] * label_columns + ["---:"] * (len(heading) - label_columns)
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, rule, *rows))


def as_latex(grid: Grid, label_columns: int) -> str:
    """A `tabular` that needs the booktabs package."""
    heading, *rows = (" & ".join(_one_line(text).translate(LATEX_ESCAPES) for text in row) + r" \\" for row in grid)
    columns = "l" * label_columns + "r" * (len(grid[0]) - label_columns)
    lines = (rf"\begin{{tabular}}{{{columns}}}", r"\toprule", heading, r"\midrule", *rows, r"\bottomrule")
    return "\n".join((*lines, r"\end{tabular}", ""))


def as_csv(grid: Grid) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_no_formula, row) for row in grid)
    return text.getvalue()


def _no_formula(text: str) -> str:
    is_number = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text


def _one_line(text: str) -> str:
    return " ".join(text.split())
