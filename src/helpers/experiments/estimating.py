"""A dry run: time a few steps of each method on made-up images, and scale up to the whole run."""

import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from .. import results
from .._core.backend import is_accelerated
from .._core.progress import progress_bar
from ..data.download import Folder
from ..posteriors.components import Component, groups, load_group
from ..posteriors.fitting import Job, Method, make_jobs
from ..posteriors.method import Trained, take_steps
from ..posteriors.network import Network, with_own_statistics
from ..results.folder import COVERAGE
from .book import Settings
from .catalogue import EXPERIMENTS, Sizes
from .plan import ENSEMBLE, check_settings
from .predicting import aleatoric
from .runner import find

GB, HOUR = 1e9, 3600
_SECONDS_PER_TIMING = 1.0
_TIMED_IMAGES = 1024
_HEADINGS = {
    "steps_per_second": "steps/s",
    "train_hours": "train h",
    "predict_hours": "predict h",
    "disk_gb": "disk GB",
    "temporary_gb": "temp GB",
    "memory_gb": "memory GB",
    "gpu_memory_gb": "GPU GB",
}


def _time(work: Callable[[], Any]) -> tuple[float, float]:
    """Return the seconds that compiling `work` takes, and the median seconds of a later call."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _SECONDS_PER_TIMING:
        began = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - began)
    each = float(np.median(times[1:]))
    return max(times[0] - each, 0), each


def _gb(tree: Any) -> float:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree)) / GB


def _peak_memory(more: float) -> dict[str, float]:
    """Return the most memory that this process has used so far, with `more` on the host."""
    host = math.nan
    if sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", math.nan)
    return {"memory_gb": host / GB + more, "gpu_memory_gb": device / GB}


def _hours_per_image(components: Sequence[Component], images: Any) -> float:
    """Time one network's share of a group's predictions, as the runner makes them."""
    predict = load_group(group := groups(components)[0])
    seconds = _time(lambda: [aleatoric(each) for each in predict(images)])[1]
    return seconds / len(group) / len(images) / HOUR


def _costs(method: Method, job: Job, size: Sizes, predicted: int, count: int) -> dict[str, float]:
    """Return one seed's hours and disk, when `count` seeds train together."""
    few = tuple(array[:_TIMED_IMAGES] for array in job.train)
    images, one = np.asarray(few[0]), method._component(job.network, lambda: job.start)
    if not isinstance(method, Trained):  # it passes over the data once
        parts = method._fit([replace(job, train=few, validation=few)])[0]._components
        return {
            "train_hours": (size.train + size.validation) * _hours_per_image([one], images),
            "predict_hours": len(parts) * predicted * _hours_per_image(parts, images),
        }
    state, steps = method._start(job), method._steps_per_epoch(size.train)
    timed = steps if job.network.accelerated else 4
    compiling, seconds = _time(lambda: take_steps(method, job, [state] * count, timed, int))
    step, (samples, validated, stored) = seconds / timed / count, method._networks()
    per_image, per_sample = _hours_per_image([one] * samples, images), 0.0
    batches = job.sample_batches(getattr(method, "statistics_batches", 0), method._batch_size)
    if job.start.state and len(batches):
        per_sample = _time(partial(with_own_statistics, job.network, job.start, batches))[1] / HOUR
    validating = validated * (per_sample + size.validation * per_image)
    return {
        "steps_per_second": 1 / step,
        "train_hours": (compiling / count + method.epochs * steps * step) / HOUR + validating,
        "predict_hours": samples * predicted * per_image + (samples - stored) * per_sample,
        "disk_gb": _gb(method._kept(state)) + stored * _gb(job.start),
        "temporary_gb": count * _gb((state, method._kept(state))),
    }


def _data_row(size: Sizes, images: Any) -> dict[str, float]:
    """Generated sets are made once, and kept on disk until the run ends."""
    makers, shifted, each = size.generators, size.shifted * size.shifted_sets, images[0].nbytes
    seconds = _time(lambda: [make(images) for make in makers])[1] / len(makers) if makers else 0
    return {
        "predict_hours": shifted * seconds / len(images) / HOUR,
        "temporary_gb": bool(makers) * shifted * each / GB,
        "memory_gb": _peak_memory(2 * size.shifted * each / GB)["memory_gb"],
    }


def _table_row(settings: Settings, size: Sizes, predicted: int, saved: float) -> dict[str, float]:
    rng, models = np.random.default_rng(0), settings._models()
    probs, labels = (
        rng.dirichlet([1] * size.classes, size.test),
        rng.choice(size.classes, size.test),
    )
    clean = results.Predictions(method="made up", probs=probs, labels=labels)
    some = [clean, *(replace(clean, dataset="shift", severity=s) for s in range(1, 20))]
    table = partial(results.coverage_table, some, n_cal=size.test // 2, alphas=settings.alphas)
    tempered = len(settings._control()[0])
    rows = (len(models) + tempered) * predicted * len(settings.splits)
    most_seeds = max(len(fit.seeds) for fit in settings.fits)  # they are all read at once
    return {
        "predict_hours": rows * _time(table)[1] / (len(some) * size.test) / HOUR,
        "disk_gb": ((ENSEMBLE in models) + tempered) * saved,
        "memory_gb": _peak_memory(most_seeds * saved)["memory_gb"],
    }


def estimate(
    settings: Settings,
    out: str | os.PathLike[str] | None = None,
    *,
    data_dir: Folder = None,
    jobs: Sequence[str] | None = None,
    together: bool = True,
    progress: bool = True,
) -> pd.DataFrame:
    """Estimate what `run` would take on this hardware. Nothing is downloaded or written.

    Args:
        settings: As for `run`.
        out: A run folder, whose finished jobs are then left out. Begun ones count in full.
        data_dir: As for `run`. It is only asked whether it has the official CIFAR-10-C.
        jobs: As for `run`.
        together: Whether a method's seeds train together on an accelerator, as under `run`, and
            share the time. Under `submit` they do not.
        progress: Whether to show a progress bar.

    Returns:
        A row for each job, and for the work before and after them. `steps_per_second` is timed;
        `train_hours` and `predict_hours` follow from it. `disk_gb` stays in the run folder, and
        `temporary_gb` is there only while the row's work goes on (for the shifted data, until the
        end). `memory_gb` and `gpu_memory_gb` are this process's peaks up to that row, with room
        for the predictions; they are NaN where the system does not tell. A function of your own
        is not run, so its hours are NaN.
    """
    check_settings(settings)
    left, folder = settings._jobs(jobs), None if out is None else Path(out).expanduser()
    if folder and find(folder, settings):
        left = [job for job in left if not job.is_finished(folder)]
    size = EXPERIMENTS[settings.experiment].sizes(settings, data_dir)
    size = size._replace(shifted=min(size.shifted, settings.n_shifted or size.shifted))
    predicted = size.test + size.natural + size.shifted * size.shifted_sets
    rng = np.random.default_rng(0)
    saved = 8 * (size.classes + 1) * predicted / GB  # float64 probabilities and information
    x = rng.integers(256, size=(size.train, *size.image), dtype=np.uint8)
    rows = {"shifted data": _data_row(size, x[:_TIMED_IMAGES])} if left else {}
    fits = [fit for fit in settings.fits if any(job.fit is fit for job in left)]
    with progress_bar("Timing", len(fits), show=progress, unit="method") as bar:
        for fit in fits:
            names, row = [job.name for job in left if job.fit is fit], {}
            if isinstance(method := fit.method, Method):
                haiku = method._network_for(settings._network(size.classes), x, size.classes)
                network, y = Network(haiku, settings.precision), rng.choice(size.classes, len(x))
                count = len(names) if together and network.accelerated else 1
                row = _costs(method, make_jobs(method, network, (x, y))[0], size, predicted, count)
            row |= {name: row.get(name, 0) + saved for name in ("disk_gb", "temporary_gb")}
            rows |= dict.fromkeys(names, row | _peak_memory(2 * saved))  # sums, and their average
            bar.update()
    if jobs is None and not (folder and (folder / COVERAGE).exists()):
        rows["tables"] = _table_row(settings, size, predicted, saved)
    return pd.DataFrame(rows.values(), pd.Index(rows, name="job"), list(_HEADINGS), float)


def as_text(plan: pd.DataFrame, settings: Settings) -> str:
    """Tabulate what `estimate` returns, and add it up."""
    if plan.empty:
        return "Nothing is left to do."

    def duration(hours: float) -> str:
        return f"{hours:,.1f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"

    table = plan.dropna(axis=1, how="all").rename(columns=_HEADINGS).rename_axis(None)
    hours, temporary = plan[["train_hours", "predict_hours"]].sum(axis=1), plan["temporary_gb"]
    disk, is_data = plan["disk_gb"].sum(), plan.index == "shifted data"
    peak = disk + temporary[is_data].sum() + max(temporary[~is_data].dropna(), default=0)
    devices = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    path = "accelerator" if is_accelerated() else "CPU"
    return (
        f"{settings.experiment}, {settings.scale} scale, on {devices} ({path} path, "
        f"{settings.precision})\n\n{table.to_string(na_rep='', float_format='{:.3f}'.format)}\n\n"
        f"In all: about {duration(hours.sum())}; the longest job, {duration(hours.max())}.\n"
        f"Disk: {disk:.2f} GB at the end, and {peak:.2f} GB at most, besides the data folder.\n"
        "These are estimates, from a few steps on made-up images."
    )
