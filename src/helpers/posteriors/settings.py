"""The kinds of number that a method's settings can be. Each kind carries its own check."""

from dataclasses import fields
from functools import partial
from typing import Annotated, Any, Union, get_args, get_origin

from .._core.checks import check_count, check_positive


def _check_fraction(name: str, value: float) -> None:
    check_positive(name, value)
    if value > 1:
        raise ValueError(f"{name} is {value}, but must be at most 1, such as 0.1.")


Count = Annotated[int, check_count]
CountOrZero = Annotated[int, partial(check_count, least=0)]
Positive = Annotated[float, check_positive]
PositiveOrZero = Annotated[float, partial(check_positive, or_zero=True)]
Fraction = Annotated[float, _check_fraction]


class Checked:
    """A dataclass whose fields are checked against their kinds, such as `Count | None`."""

    def __post_init__(self: Any) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kind: Any = field.type
            if get_origin(kind) is Union and value is not None:
                kind = get_args(kind)[0]
            for check in getattr(kind, "__metadata__", ()):
                check(field.name, value)
