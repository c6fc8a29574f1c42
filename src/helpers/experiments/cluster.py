"""Handing a run's jobs to Slurm, through submitit."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .._core.checks import check_choice
from ..data.download import Folder, data_folder
from ..results.folder import COVERAGE
from .catalogue import load_task
from .description import Settings, check_settings
from .folders import check_data, read_manifest
from .runner import run

_DEFAULT_OPTIONS = {
    "time": "240",
    "cpus-per-task": "2",
    "ntasks": "1",  # Otherwise, given a whole node, srun would start a copy for every two CPUs.
    "kill-on-invalid-dep": "yes",
}


class _Requeued(partial[Any]):
    """A call that submitit queues again when its time runs out, or its node is wanted."""

    def checkpoint(self) -> Any:
        """Return the same call, which will resume."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def submit(
    settings: Settings,
    out: str | os.PathLike[str],
    *,
    data_dir: Folder = None,
    jobs: Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
    cluster: str = "slurm",
) -> dict[str, Any]:
    """Queue each unfinished job, after the one that it starts from. The last writes the table.

    Any download is made first, from here, since a cluster's nodes often can't reach the internet.
    They must see this Python environment, `out` and the data folder under the same paths.

    Args:
        settings: As for `run`.
        out: As for `run`. Logs go to its folder `slurm`.
        data_dir: As for `run`.
        jobs: As for `run`.
        options: Options of `sbatch`, such as {"partition": "gpu", "gres": "gpu:1"}. By default a
            job asks for two CPUs and four hours. One that runs out of time queues itself again.
        cluster: "slurm", or "local" to start every job at once on this machine, as a rehearsal.

    Returns:
        The submitit job of each name. Its `result()` waits, and raises the error if it failed.

    >>> from helpers import experiments
    >>> settings = experiments.settings("cifar10", "paper")
    >>> options = {"partition": "gpu", "gres": "gpu:1"}
    >>> queued = experiments.submit(settings, "runs/paper", options=options)  # doctest: +SKIP
    """
    check_settings(settings)
    check_choice("cluster", cluster, ("slurm", "local"))
    chosen = settings._jobs(jobs)
    sbatch = _sbatch_options(options or {})
    minutes = _minutes(sbatch.pop("time"))  # submitit needs it, to tell a time-out from preemption.
    try:
        import submitit
    except ImportError:
        raise ValueError(
            'Submitting jobs needs submitit. In the project\'s folder: pip install ".[slurm]"'
        ) from None
    if cluster == "slurm" and submitit.SlurmExecutor.affinity() < 0:
        raise ValueError("Slurm's commands are not on the PATH. Submit from a login node.")

    folder = Path(out).expanduser().absolute()
    data_dir = data_folder(data_dir).absolute()
    manifest = read_manifest(folder, settings)
    unfinished = [job for job in chosen if not job.is_finished(folder)]
    if not unfinished:
        if jobs or (folder / COVERAGE).exists():
            return {}
        unfinished = chosen[-1:]  # It will find itself finished, and go on to the table.
    check_data(folder, settings, load_task(settings, data_dir, manifest), manifest)

    executor = submitit.AutoExecutor(folder / "slurm", cluster, slurm_max_num_timeout=100)
    queued: dict[str, Any] = {}
    for job in unfinished:
        dependency = {}
        if job.parent and job.parent.name in queued:
            dependency["dependency"] = f"afterok:{queued[job.parent.name].job_id}"
        executor.update_parameters(
            name=job.name, timeout_min=minutes, slurm_additional_parameters=sbatch | dependency
        )
        work = _Requeued(run, settings, folder, data_dir=data_dir, jobs=[job.name])
        try:
            queued[job.name] = executor.submit(work)
        except submitit.core.utils.FailedJobError as error:
            message = f"Slurm refused {job.name}: {str(error).strip()}"
            if queued:
                ids = " ".join(each.job_id for each in queued.values())
                message += f" Jobs {ids} were queued before it, and will run."
            raise ValueError(message) from None
    return queued


def _sbatch_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the default options of `sbatch`, updated with the user's."""
    sbatch: dict[str, Any] = dict(_DEFAULT_OPTIONS)
    for flag, value in options.items():
        name = flag.lstrip("-").replace("_", "-")
        if name in ("dependency", "array", "nodes", "ntasks", "ntasks-per-node"):
            raise ValueError(
                f"The Slurm option {name} cannot be set: each job is one process, and waits only "
                "for the job that it starts from. Leave it out."
            )
        sbatch[name] = True if value is True else str(value)
    return sbatch


def _minutes(time: Any) -> int:
    """Read a time limit in any of Slurm's forms, and return it in minutes, rounded up.

    >>> from helpers.experiments.cluster import _minutes
    >>> [_minutes(time) for time in ("90", "89:30", "1:30:00", "2-1", "0-1:30", "0-1:29:30")]
    [90, 90, 90, 2940, 90, 90]
    """
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(time))
    if match:
        days, clock = match.groups()
        numbers = clock.split(":")
        units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
        seconds = 86_400 * int(days or 0)
        for number, unit in zip(numbers, units, strict=False):
            seconds += int(number) * unit
        if seconds > 120:  # A job is told to stop 90 seconds before its limit.
            return math.ceil(seconds / 60)
    raise ValueError(
        f"The Slurm option time is {time!r}, but must be over 2 minutes, written as 90 or 1:30:00."
    )
