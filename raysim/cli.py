"""The command line. Commands import what they need, so that --help answers at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

app = typer.Typer(
    help="Simulate poisoning attacks and defenses in federated learning, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as train.lr=0.05 or defense=median."),
]
Out = Annotated[str | None, typer.Option(metavar="DIR", help="A new or empty folder. By default, one under runs/.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]


@app.command()
def run(
    source: Annotated[str, typer.Argument(metavar="PRESET|FILE.yaml", help="See raysim list for the presets.")],
    overrides: Overrides = None,
    out: Out = None,
    quiet: Quiet = False,
) -> None:
    """Run an experiment."""
    with _one_line_errors():
        from raysim import api, display

        display.show_result(api.run(source, *overrides or (), out=out, progress=not quiet))


@app.command()
def resume(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder of an earlier run.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="More rounds, or where to run, such as engine.actors=4."),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Carry a run on from its last checkpoint."""
    with _one_line_errors():
        from raysim import api, display

        display.show_result(api.resume(folder, *overrides or (), progress=not quiet))


@app.command("list")
def list_catalog(
    name: Annotated[str | None, typer.Argument(help="Show this preset, or this method with its settings.")] = None,
) -> None:
    """List the presets, defenses, attacks, models, datasets and partitions."""
    with _one_line_errors():
        from raysim import display

        if name is None:
            display.show_catalog()
        else:
            display.show_entry(name)


@app.command()
def demo(out: Out = None) -> None:
    """Show a backdoor beating FedAvg and STAR-FL stopping it, offline."""
    with _one_line_errors():
        from raysim.demo import demo

        demo(out)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    from raysim.defenses import SettingError
    from raysim.errors import RaysimError

    try:
        yield
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "stopped", file=sys.stderr)
        raise typer.Exit(130) from None
    except (RaysimError, SettingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2) from None


def main() -> None:
    app(prog_name="raysim")
