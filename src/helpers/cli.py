"""The `bayes-conformal` command. Heavy imports wait until a subcommand needs them."""

import re
import sys
from dataclasses import replace
from enum import StrEnum
from itertools import chain, pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ._core.quoting import printable

app = typer.Typer(
    help="Train Bayesian neural networks, and measure their prediction sets under shift. "
    "Or audit any classifier's.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


# Spelt out here, so that --help need import nothing heavy.
_Experiment = StrEnum("_Experiment", "digits fashion cifar10 medmnist organamnist")
_Scale = StrEnum("_Scale", "quick laptop colab paper overnight")
_Corruptions = StrEnum("_Corruptions", "official regenerated")
_Source = StrEnum("_Source", "tfds medmnist")
_Precision = StrEnum("_Precision", "float32 bfloat16 float16")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _sbatch_options(options: list[str]) -> dict[str, str | bool]:
    """Read NAME=VALUE, or a NAME that takes no value."""
    pairs = [option.partition("=") for option in options]
    for name, _, _ in pairs:
        if not re.fullmatch(r"(--)?[a-z][a-z_-]+", name):
            raise ValueError(f"--sbatch has {name!r}. Give a long option, as in partition=gpu.")
    return {name: value if equals else True for name, equals, value in pairs}


@app.command()
def run(
    experiment: Annotated[_Experiment, typer.Argument(help="The data set, with its shift.")],
    out: Annotated[Path, typer.Option(help="The run folder.", metavar="DIR")],
    scale: Annotated[
        _Scale,
        typer.Option(
            help="Minutes, or hours, on a CPU; a Colab GPU; a large GPU; five seeds on a CPU."
        ),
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
    dataset: Annotated[
        str | None,
        typer.Option(
            help="For medmnist: a set to use in place of the organs, such as retinamnist, with "
            "corruptions as its shift.",
            metavar="NAME",
        ),
    ] = None,
    axial: Annotated[
        bool, typer.Option("--axial", help="For medmnist: add OrganAMNIST as a second shift.")
    ] = False,
    outliers: Annotated[
        bool,
        typer.Option(
            "--outliers",
            help="For digits and fashion: then show each model the other data set, and write "
            "outliers.csv and flagged.csv. May be added to a finished run.",
        ),
    ] = False,
    source: Annotated[
        _Source | None,
        typer.Option(
            help="Read cifar10 through tensorflow-datasets, with the official corruptions, or "
            "medmnist through its package."
        ),
    ] = None,
    precision: Annotated[
        _Precision, typer.Option(help="Of the products in training. 16 bits are for a GPU.")
    ] = _Precision.float32,
    job: Annotated[
        list[str] | None,
        typer.Option(
            help="Do only this job, such as sgd-default-2, or this method's. May be repeated.",
            metavar="NAME",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print each job's hours, disk and memory.")
    ] = False,
    slurm: Annotated[bool, typer.Option("--slurm", help="Queue the jobs with Slurm.")] = False,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(
            help="An option for each Slurm job, such as gres=gpu:1. May be repeated.",
            metavar="NAME=VALUE",
        ),
    ] = None,
) -> None:
    """Train, predict and write coverage.csv. Repeat the command to resume."""
    if sbatch and not slurm:
        raise ValueError("--sbatch applies only with --slurm. Add that, or leave it out.")
    if outliers and (job or dry_run or slurm):
        raise ValueError(
            "--outliers needs a whole run, so it can't go with --job, --dry-run or --slurm. "
            "Add it once the run has finished."
        )
    options = _sbatch_options(sbatch or [])
    from . import experiments

    settings = experiments.settings(experiment.value, scale.value, dataset=dataset)
    library, jobs = source.value if source else None, job or None
    settings = replace(settings, precision=precision.value, axial=axial, source=library)
    if corruptions:
        settings = replace(settings, corruptions=corruptions.value)
    if dry_run:
        plan = experiments.estimate(settings, out, data_dir=data_dir, jobs=jobs, together=not slurm)
        print(experiments.estimating.as_text(plan, settings))
    elif slurm:
        queued = experiments.submit(settings, out, data_dir=data_dir, jobs=jobs, options=options)
        for name, each in queued.items():
            print(f"{each.job_id} {name}")
        said = f"Queued. The logs go to {out / 'slurm'}." if queued else "Nothing is left to do."
        _say(said)
    else:
        if outliers:
            experiments.score_outliers(settings, out, data_dir=data_dir)
        else:
            experiments.run(settings, out, data_dir=data_dir, jobs=jobs)
        if left := [
            each.name for each in settings._jobs() if not each.is_finished(out.expanduser())
        ]:
            print(f"Done. The run's other jobs: {', '.join(left)}.", file=sys.stderr)
        else:
            _say(f"Finished. To draw the figures: bayes-conformal report {out}")


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A finished run folder.", metavar="DIR")],
    variant: Annotated[str, typer.Option(help="Which variant of the table to show.")] = "default",
    alpha: Annotated[
        float | None, typer.Option(help="Which error tolerance to print. By default the first.")
    ] = None,
) -> None:
    """Print a run's accuracy, coverage and findings, and write DIR/figures."""
    import matplotlib

    matplotlib.use("Agg")  # only files are wanted, and there may be no screen
    from . import plots, results
    from .results.report import report

    for line in report(results.load(folder), variant, alpha, plots.write_figures):
        print(line)


class _ManyShifted(TyperCommand):
    """Reads `CALIBRATION --shifted a b c`, as a wildcard leaves it, as a flag for each file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Repeat the flag. Before the calibration file, each flag takes one file."""
        with_value = {o for p in self.params if not getattr(p, "is_flag", True) for o in p.opts}
        spread, option, has_calibration = [], "", False
        for before, word in pairwise(["", *args]):
            if word.startswith("-"):
                option = word.partition("=")[0]
            elif before not in with_value:
                spread += ["--shifted"] * (has_calibration and option == "--shifted")
                option, has_calibration = option * has_calibration, True
            spread.append(word)
        return super().parse_args(ctx, spread)


def _check_output(flag: str, path: Path | None, sources: list[list[Path]]) -> None:
    """Refuse to write over a folder, or over an input by any of its names."""
    if path is None or not path.exists():
        return
    if path.is_dir():
        raise ValueError(f"{flag} is {path}, which is a folder. Name a file.")
    if any(map(path.samefile, chain(*sources))):
        raise ValueError(f"{flag} is {path}, which is one of the inputs. Name another file.")


def _write(flag: str, path: Path, text: str) -> None:
    """Write a file as UTF-8, whatever the locale is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise ValueError(
            f"{flag} is {path}, which cannot be written ({error.strerror}). Name another file."
        ) from None
    _say(f"Wrote {path}")


_HELD_OUT = (
    "Held-out predictions: .npz with probs and labels, CSV or TSV with a column for each class and "
    "a label column, or .npy."
)
_LABELS = "For a .npy file, that of its labels. By default labels.npy beside probs.npy."
_NEW = "Last, the same model's predictions for new rows, which need no labels."
_EXCEL = "\ufeff"  # the mark that tells it that a file is UTF-8
_Alpha = Annotated[float, typer.Option(help="The error tolerance.")]
_Logits = Annotated[
    bool, typer.Option("--logits", help="The files hold logits, or log-probabilities.")
]
_LabelColumn = Annotated[
    str | None, typer.Option(help="A table's column of true classes.", metavar="NAME")
]
_ClassColumn = Annotated[
    list[str] | None,
    typer.Option(
        help="A table's column of probabilities, or a pattern such as 'p_*'. May be repeated.",
        metavar="NAME",
    ),
]


@app.command(cls=_ManyShifted)
def audit(
    calibration: Annotated[Path, typer.Argument(help=_HELD_OUT, metavar="CALIBRATION")],
    labels: Annotated[Path | None, typer.Argument(help=_LABELS, metavar="LABELS")] = None,
    shifted: Annotated[
        list[Path] | None,
        typer.Option(help="Predictions on other data, with labels or without.", metavar="FILE ..."),
    ] = None,
    alpha: _Alpha = 0.05,
    logits: _Logits = False,
    label_column: _LabelColumn = None,
    class_column: _ClassColumn = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")] = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write one page, with plots.", metavar="FILE")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(help="Also write each class's coverage.", metavar="FILE")
    ] = None,
) -> None:
    """Say whether conformalising will help or hurt your own model, from its saved predictions."""
    from .audit.auditing import as_sources, from_files

    pair, others = [calibration, *filter(None, [labels])], shifted or []
    sources = as_sources(pair + others)
    _check_output("--html", html, sources)
    _check_output("--csv", csv, sources)
    if html and csv and html.resolve() == csv.resolve():
        raise ValueError("--html and --csv are the same file. Name one for each.")
    found = from_files(
        pair,
        shifted=others,
        alpha=alpha,
        logits=logits,
        label_column=label_column,
        class_columns=class_column or (),
    )
    if html:
        _write("--html", html, found.to_html())
    if csv:
        _write("--csv", csv, _EXCEL + found.to_csv())
    text = found.to_json() if as_json else str(found)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


@app.command()
def sets(
    files: Annotated[
        list[Path],
        typer.Argument(help=f"{_HELD_OUT} {_LABELS} {_NEW}", metavar="CALIBRATION [LABELS] NEW"),
    ],
    alpha: _Alpha = 0.05,
    score: Annotated[str, typer.Option(help="thr, aps, raps or saps.", metavar="NAME")] = "thr",
    seed: Annotated[
        int | None,
        typer.Option(help="Fix the new rows' random numbers, which are fresh at each call."),
    ] = None,
    include_credible: Annotated[
        bool, typer.Option("--include-credible", help="Give the union with the credible set.")
    ] = False,
    by_class: Annotated[
        bool, typer.Option("--by-class", help="Give each class its own threshold.")
    ] = False,
    logits: _Logits = False,
    label_column: _LabelColumn = None,
    class_column: _ClassColumn = None,
    out: Annotated[Path | None, typer.Option(help="Write the CSV here.", metavar="FILE")] = None,
) -> None:
    """Print a conformal prediction set for each new row, as CSV."""
    from . import conformal
    from .audit.auditing import as_sources, sets_as_csv
    from .audit.tables import Columns

    def make_sets(probs: Any, labels: Any, new: Any) -> Any:
        fitted = conformal.calibrate(probs, labels, alpha, score)
        predictor = conformal.by_class(fitted) if by_class else fitted
        return predictor.predict(new, seed, include_credible=include_credible)

    sources = as_sources(files)
    _check_output("--out", out, sources)
    told = Columns(label_column, class_column or ())
    text, remarks = sets_as_csv(sources, told, logits, make_sets)
    if out:
        _write("--out", out, _EXCEL + text)
    else:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        # print writes the last line break by itself, which fails if the text was cut short.
        print(text.removesuffix("\n"), flush=True)
    sys.stderr.write(remarks)


@app.command()
def brain(
    out: Annotated[Path, typer.Option(help="The run folder.", metavar="DIR")],
    seeds: Annotated[int, typer.Option(help="How many times to train each network.")] = 1,
) -> None:
    """Train DistGP-Seg and its baselines on brain MRI. Repeat the command to resume."""
    from . import brain

    brain.run(out, seeds=seeds)
    _say(f"Finished. The tables are in {out}.")


_NO_MEMORY = r"^RESOURCE_EXHAUSTED|^INTERNAL: .*Out of memory|C error: out of memory"


def main() -> None:
    """Run the command, and turn a user's mistake into one message."""
    try:
        app(prog_name="bayes-conformal")
    except (ValueError, OSError, FloatingPointError, MemoryError, RuntimeError) as error:
        # JAX and pandas have errors of their own for it.
        if isinstance(error, MemoryError) or re.search(_NO_MEMORY, str(error)):
            sys.exit(
                "Error: there is not enough memory. Close other programs, use a larger machine, "
                "or ask for less: fewer rows, or a smaller --scale. Finished work is kept."
            )
        if isinstance(error, RuntimeError):
            raise
        sys.exit(printable(f"Error: {error}"))


if __name__ == "__main__":
    main()
