"""The `bayes-conformal` command. Heavy imports wait until a subcommand needs them."""

import sys
from dataclasses import replace
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Train Bayesian neural networks, and measure their prediction sets under shift.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class _Experiment(StrEnum):
    digits = auto()
    cifar10 = auto()
    medmnist = auto()


class _Scale(StrEnum):
    quick = auto()
    laptop = auto()
    colab = auto()
    paper = auto()


class _Corruptions(StrEnum):
    official = auto()
    regenerated = auto()


@app.command()
def run(
    experiment: Annotated[_Experiment, typer.Argument(help="The data set, with its shift.")],
    out: Annotated[Path, typer.Option(help="The run folder.", metavar="DIR")],
    scale: Annotated[
        _Scale, typer.Option(help="Minutes, or hours, on a CPU; a Colab GPU; a large GPU.")
    ] = _Scale.quick,
    data_dir: Annotated[
        Path | None,
        typer.Option(
            help="The data folder. By default $BAYES_CONFORMAL_DATA, else the user's cache.",
            metavar="DIR",
        ),
    ] = None,
    corruptions: Annotated[
        _Corruptions | None,
        typer.Option(
            help="Which CIFAR-10-C. The official one is a 2.9 GB download. By default it is used "
            "if the data folder has it, or at paper scale."
        ),
    ] = None,
) -> None:
    """Train, predict and write coverage.csv. Repeat the command to resume."""
    from . import experiments

    settings = experiments.settings(experiment.value, scale.value)
    if corruptions:
        settings = replace(settings, corruptions=corruptions.value)
    experiments.run(settings, out, data_dir=data_dir)
    print(f"Finished. To draw the figures: bayes-conformal report {out}", file=sys.stderr)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A finished run folder.", metavar="DIR")],
    variant: Annotated[str, typer.Option(help="Which variant of the table to show.")] = "default",
) -> None:
    """Print a run's main figures, and draw them in DIR/figures."""
    import matplotlib

    matplotlib.use("Agg")  # only files are wanted, and there may be no screen
    from . import plots, results
    from ._files import atomic_write
    from .results.summary import as_text

    finished = results.load(folder)
    table = finished.coverage
    caption, suffix = finished.caption, ""
    if variant != "default":
        caption, suffix = f"{caption} Variant: {variant}.", f"-{variant}"
    print(caption)
    for alpha in table["alpha"].unique():
        print(f"\n{as_text(table, alpha, variant)}")
        path = finished.folder / "figures" / f"coverage-alpha-{alpha:g}{suffix}.png"
        figure = plots.coverage_under_shift(table, alpha, caption=caption, variant=variant)
        with atomic_write(path) as file:
            figure.savefig(file, format="png", dpi=150)
        print(f"Figure: {path}")
    if others := [name for name in table["variant"].unique() if name != variant]:
        print(f"\nAlso in this run, for --variant: {', '.join(others)}")


def main() -> None:
    """Run the command, and turn a user's mistake into one message."""
    try:
        app(prog_name="bayes-conformal")
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
