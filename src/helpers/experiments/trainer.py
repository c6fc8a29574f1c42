"""Training a job's posterior, or loading it from the run folder if it has been trained."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .._core.inputs import as_given
from ..data import Examples
from ..posteriors import Posterior
from ..posteriors.components import measure
from ..posteriors.fitting import fit_problems
from ..posteriors.health import CollapseError, is_at_chance, spread_rows
from ..posteriors.method import Trained
from ..posteriors.network import Network
from ..posteriors.problem import make_problems
from ..results.folder import CHECKPOINTS
from .description import Job, Settings
from .task import Task


class Trainer(NamedTuple):
    """All that a process needs in order to train a run's jobs."""

    settings: Settings
    folder: Path
    task: Task
    progress: bool = False

    def train(self, jobs: Sequence[Job], folders: Sequence[Path] = ()) -> list[Posterior]:
        """Return the posteriors of some jobs of one fit, which train together on an accelerator.

        Each job's checkpoints go in the run's `checkpoints`, unless other `folders` are given.
        """
        method = jobs[0].fit.method
        if callable(method):
            return list(map(self._call_users_method, jobs))
        dataset = self.task.dataset
        seeds = [job.seed for job in jobs]
        starts = map(self.start_of, jobs)
        folders = folders or [self.folder / CHECKPOINTS / job.name for job in jobs]
        network = method._network_for(self.task.network, dataset.train.images, dataset.classes)
        to_fit = make_problems(
            method,
            Network(network, self.settings.precision),
            dataset.train,
            dataset.validation,
            list(zip(seeds, starts, folders, strict=True)),
            self.progress,
        )
        # A run's chains can be many GB, and are used at once, so they are not copied.
        return fit_problems(method, [replace(each, borrows_files=True) for each in to_fit])

    def posterior_of(self, job: Job) -> Posterior:
        """Return one job's posterior."""
        return self.train([job])[0]

    def start_of(self, job: Job) -> Posterior | None:
        """Return the SGD network that a job starts from, if it has one."""
        return self.posterior_of(job.parent) if job.parent else None

    def check_learnt(self, job: Job, posterior: Posterior) -> None:
        """Stop if one of our methods is at chance, which a table would show as over-coverage."""
        # A user's own method may be a baseline, and Laplace has SGD's network, which was checked.
        if not isinstance(job.fit.method, Trained):
            return
        train = self.task.dataset.train
        inputs, labels = train.take(spread_rows(len(train.labels), 1000))
        try:
            measured = measure(posterior._components, inputs, labels)
        except FloatingPointError:
            return  # Predicting will report the NaN, with what to do about it.
        if is_at_chance(posterior._network.observed.skill(measured, labels), len(labels)):
            raise CollapseError(
                f"{job.label} is at chance: on its own training rows, with accuracy "
                f"{measured['accuracy']:.0%}, it does no better than a guess. Check that the "
                "labels belong to the inputs. Then try another step_size, more epochs or a lower "
                "prior_precision, in a new folder."
            )

    def _call_users_method(self, job: Job) -> Posterior:
        """Run a method that is a user's function, and check what it returns."""
        inputs, labels = self.task.dataset.train
        train = Examples(as_given(inputs), labels)
        posterior = job.fit.method(
            self.task.network, train, seed=job.seed, start=self.start_of(job)
        )
        if not isinstance(posterior, Posterior):
            raise ValueError(
                f"{job.fit.name} returned a {type(posterior).__name__}, but must return a "
                "Posterior, such as posteriors.from_weights(network, params)."
            )
        posterior._prepare(self.task.dataset.test.images[:128])
        return posterior
