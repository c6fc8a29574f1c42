"""Run a step of a submission, which is a cell or a test, within a time limit."""

import contextlib
import faulthandler
import math
import os
import signal
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType

TICKS = 10  # looks at the stack within one limit
GRACE = 5  # seconds after the limit, when Python is ended if the step has not stopped
SHARE = 0.25  # the most that one step may take of the time that is left before a deadline
SHORTEST = 0.1  # seconds; a step that would get less is not started
CELL = "cell "  # starts the file name under which a submission's cell is compiled


class OutOfTime(BaseException):
    """Not an Exception, so that `except Exception` in an answer lets it through."""


@dataclass
class Limit:
    """The limit, and what has overrun it.

    `progress` is a file that names the running step, in case Python ends. The steps in `fatal`
    ended it in an earlier attempt, and are skipped. As the `deadline` nears, which is a value of
    `time.time()`, steps get less time, so that slow ones leave some for the rest. `hurried` lists
    the steps that were stopped early or skipped for that reason.
    """

    seconds: float
    progress: Path
    fatal: list[str]
    deadline: float = math.inf
    stuck: set[CodeType] = field(default_factory=set)
    hurried: list[str] = field(default_factory=list)

    def _watch(self, step: str, seconds: float) -> Callable[[int, FrameType | None], None]:
        """Return a signal handler. Code that has overrun once is stopped at its first tick."""
        start, lasting = time.monotonic(), []

        def tick(_: int, frame: FrameType | None) -> None:
            stack = [f for f, _ in traceback.walk_stack(frame)]
            own = [f for f in stack if f.f_code.co_filename.startswith(CELL)]
            # The innermost call that has lasted since the first tick is the one with the loop.
            lasting[:] = [f for f in own if f in lasting] or own
            known = [f.f_code for f in lasting if f.f_code in self.stuck]
            if known or time.monotonic() - start >= seconds:
                culprit = (known or [f.f_code for f in lasting])[:1]
                self.stuck.update(culprit)
                where = culprit[0].co_filename if culprit else step
                if seconds < self.seconds:
                    self.hurried.append(step)
                raise OutOfTime(f"{where} was stopped at the limit of {seconds:g} seconds")

        return tick

    def run(self, step: str, action: Callable[[], object]) -> BaseException | None:
        """Do something in silence, and return what stopped it, if anything did."""
        if step in self.fatal:
            return OutOfTime(f"{step} ended Python, ran out of memory or could not be interrupted")
        seconds = min(self.seconds, round(SHARE * (self.deadline - time.time()), 1))
        if seconds < min(SHORTEST, self.seconds):
            self.hurried.append(step)
            return OutOfTime("The submission's time ran out before this could run")
        self.progress.write_text(step, "utf-8")
        before = signal.signal(signal.SIGALRM, self._watch(step, seconds))
        with (
            Path(os.devnull).open("w", errors="replace") as nowhere,
            contextlib.redirect_stdout(nowhere),
            contextlib.redirect_stderr(nowhere),
        ):
            # A signal can't stop compiled code, or a loop round a bare `except`. This can.
            faulthandler.dump_traceback_later(1.1 * seconds + GRACE, exit=True, file=nowhere)
            try:
                try:
                    signal.setitimer(signal.ITIMER_REAL, seconds / TICKS, seconds / TICKS)
                    action()
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            except BaseException as error:
                return error.with_traceback(None)  # lets go of whatever a loop piled up
            finally:
                faulthandler.cancel_dump_traceback_later()
                signal.signal(signal.SIGALRM, before)
                self.progress.write_text("")
        return None
