"""The `bayes-conformal` command. Heavy imports wait until a subcommand needs them."""

import re
import sys
from dataclasses import replace
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from ._core.quoting import printable

app = Typer(
    help="Train Bayesian neural networks, and measure their prediction sets under shift. "
    "Or audit any classifier's.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


# Spelt out here, so that --help need import nothing heavy.
_Experiment = StrEnum("_Experiment", "digits fashion cifar10 medmnist organamnist")
_Scale = StrEnum("_Scale", "quick laptop overnight full colab paper")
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
    experiment: Annotated[_Experiment, Argument(help="The data set, with its shift.")],
    out: Annotated[Path, Option(help="The run folder.", metavar="DIR")],
    scale: Annotated[
        _Scale,
        Option(
            help="Minutes, an hour, or a night on a CPU; for cifar10, one seed of the paper's "
            "network; a Colab GPU; a large GPU."
        ),
    ] = _Scale.quick,
    data_dir: Annotated[
        Path | None,
        Option(
            help="The data folder. By default $BAYES_CONFORMAL_DATA, else the user's cache.",
            metavar="DIR",
        ),
    ] = None,
    corruptions: Annotated[
        _Corruptions | None,
        Option(
            help="Which CIFAR-10-C. The official one is a 2.9 GB download. By default it is used "
            "if the data folder has it, or at paper scale."
        ),
    ] = None,
    dataset: Annotated[
        str | None,
        Option(
            help="For medmnist: a set to use in place of the organs, such as retinamnist, with "
            "corruptions as its shift.",
            metavar="NAME",
        ),
    ] = None,
    axial: Annotated[
        bool, Option("--axial", help="For medmnist: add OrganAMNIST as a second shift.")
    ] = False,
    outliers: Annotated[
        bool,
        Option(
            "--outliers",
            help="For digits and fashion: then show each model the other data set, and write "
            "outliers.csv and flagged.csv. May be added to a finished run.",
        ),
    ] = False,
    source: Annotated[
        _Source | None,
        Option(
            help="Read cifar10 through tensorflow-datasets, with the official corruptions, or "
            "medmnist through its package."
        ),
    ] = None,
    precision: Annotated[
        _Precision, Option(help="Of the products in training. 16 bits are for a GPU.")
    ] = _Precision.float32,
    job: Annotated[
        list[str] | None,
        Option(
            help="Do only this job, such as sgd-default-2, or this method's. May be repeated.",
            metavar="NAME",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only print each job's hours, disk and memory.")
    ] = False,
    slurm: Annotated[bool, Option("--slurm", help="Queue the jobs with Slurm.")] = False,
    sbatch: Annotated[
        list[str] | None,
        Option(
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
    library = source.value if source else None
    jobs = job or None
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
        left = [each.name for each in settings._jobs() if not each.is_finished(out.expanduser())]
        if left:
            print(f"Done. The run's other jobs: {', '.join(left)}.", file=sys.stderr)
        else:
            _say(f"Finished. To draw the figures: bayes-conformal report {out}")


@app.command()
def report(
    folder: Annotated[Path, Argument(help="A finished run folder.", metavar="DIR")],
    variant: Annotated[str, Option(help="Which variant of the table to show.")] = "default",
    alpha: Annotated[
        float | None, Option(help="Which error tolerance to print. By default the first.")
    ] = None,
    against: Annotated[str, Option(help="The method that is tempered into the control.")] = "sgd",
) -> None:
    """Print a run's accuracy, coverage and findings, and write DIR/figures."""
    import matplotlib

    matplotlib.use("Agg")  # only files are wanted, and there may be no screen
    from . import plots, results
    from .results.report import report

    for line in report(results.load(folder), variant, alpha, plots.write_figures, against):
        print(line)


def _check_output(path: Path | None, sources: list[list[Path]]) -> None:
    """Refuse to write over an input, by any of its names."""
    if path and path.exists() and any(map(path.samefile, chain(*sources))):
        raise ValueError(f"{path} is one of the inputs. Name another file to write.")


def _write(path: Path, text: str) -> None:
    """Write a file as UTF-8, whatever the locale is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise ValueError(f"{path} cannot be written ({error}). Name another file.") from None
    _say(f"Wrote {path}")


_HELD_OUT = (
    "Held-out predictions: .npz with probs and labels, CSV or TSV with a column for each class and "
    "a label column, or .npy."
)
_LABELS = "For a .npy file, that of its labels. By default labels.npy beside probs.npy."
_NEW = "Last, the same model's predictions for new rows, which need no labels."
_EXCEL = "\ufeff"  # the mark that tells it that a file is UTF-8
_Alpha = Annotated[float, Option(help="The error tolerance.")]
_Logits = Annotated[bool, Option("--logits", help="The files hold logits, or log-probabilities.")]
_LabelColumn = Annotated[
    str | None, Option(help="A table's column of true classes.", metavar="NAME")
]
_GroupColumn = Annotated[
    str | None,
    Option(
        help="A table's column, or a .npz file's array, that says which rows belong together, such "
        "as patient_id. Coverage is then for a random row of a new group.",
        metavar="NAME",
    ),
]
_ClassColumn = Annotated[
    list[str] | None,
    Option(
        help="A table's column of probabilities, or a pattern such as 'p_*'. May be repeated.",
        metavar="NAME",
    ),
]


def _separate_shifted(files: list[Path], shifted: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the calibration files and the shifted files.

    In `a --shifted b c`, Typer gives only b to the flag, and c arrives in `files` after a.
    """
    from .audit.files import is_npy, labels_beside

    if not shifted or len(files) == 1:
        return files, shifted
    count = 2 if all(map(is_npy, files[:2])) else 1
    has_two_labels = count == 2 and labels_beside(files[0]) not in ([], [files[1]])
    is_unclear = has_two_labels and is_npy(shifted[0])
    if files[count:]:
        # In `--shifted a b c`, either b or c could be the calibration file.
        words = [Path(word.removeprefix("--shifted=")) for word in sys.argv]
        is_flag_first = words.index(shifted[0]) < words.index(files[0])
        is_unclear = is_unclear or is_flag_first or len(shifted) > 1
    if is_unclear:
        raise ValueError(
            "It is not clear which files are shifted. Name the calibration files first, and then "
            "write --shifted before each other file, and before each file of its labels."
        )
    return files[:count], shifted + files[count:]


@app.command()
def audit(
    files: Annotated[
        list[Path], Argument(help=f"{_HELD_OUT} {_LABELS}", metavar="CALIBRATION [LABELS]")
    ],
    shifted: Annotated[
        list[Path] | None,
        Option(help="Predictions on other data, with labels or without.", metavar="FILE ..."),
    ] = None,
    alpha: _Alpha = 0.05,
    logits: _Logits = False,
    label_column: _LabelColumn = None,
    class_column: _ClassColumn = None,
    group_column: _GroupColumn = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of text.")] = False,
    html: Annotated[
        Path | None, Option(help="Also write one page, with plots.", dir_okay=False)
    ] = None,
    csv: Annotated[
        Path | None, Option(help="Also write each class's coverage.", dir_okay=False)
    ] = None,
) -> None:
    """Say whether conformalising will help or hurt your own model, from its saved predictions."""
    from .audit import from_files
    from .audit.files import as_sources

    calibration, shifted = _separate_shifted(files, shifted or [])
    sources = as_sources(calibration) + as_sources(shifted)
    _check_output(html, sources)
    _check_output(csv, sources)
    if html and csv and html.resolve() == csv.resolve():
        raise ValueError("--html and --csv are the same file. Name one for each.")
    found = from_files(
        calibration,
        shifted=shifted,
        alpha=alpha,
        logits=logits,
        label_column=label_column,
        class_columns=class_column or (),
        group_column=group_column,
    )
    if html:
        _write(html, found.to_html())
    if csv:
        _write(csv, _EXCEL + found.to_csv())
    text = found.to_json() if as_json else str(found)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


@app.command()
def sets(
    files: Annotated[
        list[Path],
        Argument(help=f"{_HELD_OUT} {_LABELS} {_NEW}", metavar="CALIBRATION [LABELS] NEW"),
    ],
    alpha: _Alpha = 0.05,
    score: Annotated[str, Option(help="thr, aps, raps or saps.", metavar="NAME")] = "thr",
    seed: Annotated[
        int | None,
        Option(help="Fix the new rows' random numbers, which are fresh at each call."),
    ] = None,
    include_credible: Annotated[
        bool, Option("--include-credible", help="Give the union with the credible set.")
    ] = False,
    by_class: Annotated[
        bool, Option("--by-class", help="Give each class its own threshold.")
    ] = False,
    logits: _Logits = False,
    label_column: _LabelColumn = None,
    class_column: _ClassColumn = None,
    group_column: _GroupColumn = None,
    out: Annotated[Path | None, Option(help="Write the CSV here.", dir_okay=False)] = None,
) -> None:
    """Print a conformal prediction set for each new row, as CSV."""
    if by_class and group_column:
        raise ValueError(
            "--by-class needs independent rows, so it can't go with --group-column. Leave out "
            "--by-class, or calibrate on a file that has one random row of each group."
        )
    from . import conformal
    from .audit.files import as_sources
    from .audit.sets import predict_file
    from .audit.tables import Options

    def make_sets(probs: Any, labels: Any, groups: Any, new_probs: Any) -> Any:
        fitted = conformal.calibrate(probs, labels, alpha, score, groups=groups)
        predictor = conformal.by_class(fitted) if by_class else fitted
        return predictor.predict(new_probs, seed, include_credible=include_credible)

    sources = as_sources(files)
    if len(sources) != 2:
        raise ValueError(f"Name 2 files of predictions, CALIBRATION and NEW, not {len(sources)}.")
    _check_output(out, sources)
    options = Options(logits, label_column, class_column or (), group_column)
    text, remarks = predict_file(sources[0], sources[1], options, make_sets)
    if out:
        _write(out, _EXCEL + text)
    else:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        # print writes the last line break by itself, which fails if the text was cut short.
        print(text.removesuffix("\n"), flush=True)
    for remark in remarks:
        _say(remark)


@app.command()
def brain(
    out: Annotated[Path, Option(help="The run folder.", metavar="DIR")],
    seeds: Annotated[int, Option(help="How many times to train each network.")] = 1,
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
