"""Time two contenders in turn. Each has a process of its own, and so its own peak of memory."""

import importlib
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

_SHORTEST_TURN = 0.5  # seconds; quicker work is repeated within a turn


class Work(NamedTuple):
    """What a contender's function returns, once it has compiled and warmed up."""

    run: Callable[[], Any]  # returns only when the work is done
    answer: Any  # to compare with the other contender's
    scale: float = 1.0  # turns the seconds of one call into those of the whole work


class Contender:
    """A function in this package, such as "ours.sgd_step", and its arguments."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


class Measured(NamedTuple):
    """One contender's seconds in each turn, its answer, and its process's peak in bytes."""

    seconds: list[float]
    answer: Any
    memory: float


def _serve(contender: Contender, pipe: Connection) -> None:
    module, name = contender.function.split(".")
    work = getattr(importlib.import_module(f"benchmarks.{module}"), name)(*contender.arguments)
    pipe.send(work.answer)
    while pipe.recv():
        calls, began = 0, time.perf_counter()
        while time.perf_counter() - began < _SHORTEST_TURN:
            work.run()
            calls += 1
        pipe.send((time.perf_counter() - began) / calls * work.scale)
    unit = 1 if sys.platform == "darwin" else 1024
    pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)


@contextmanager
def _started(contender: Contender) -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(contender, theirs))
    process.start()
    theirs.close()  # so that its death ends our wait
    try:
        yield ours
        process.join(10)
    finally:
        process.kill()
        process.join()


def measure(ours: Contender, peer: Contender, turns: int) -> tuple[Measured, Measured]:
    """Alternate the two, so that a change in the machine's load falls on both."""

    def ask(pipe: Connection, go_on: bool) -> float:
        pipe.send(go_on)
        return pipe.recv()

    with _started(ours) as first, _started(peer) as second:
        answers = first.recv(), second.recv()
        seconds = [(ask(first, True), ask(second, True)) for _ in range(turns)]
        memory = ask(first, False), ask(second, False)
    one, other = (Measured([t[i] for t in seconds], answers[i], memory[i]) for i in (0, 1))
    return one, other


def ratios(ours: Measured, peer: Measured) -> tuple[float, float, float]:
    """Return the median, lowest and highest of the peer's time over ours, turn by turn."""
    each = [theirs / mine for mine, theirs in zip(ours.seconds, peer.seconds, strict=True)]
    return statistics.median(each), min(each), max(each)
