"""One number or class has many spellings. These functions say which of them mean the same."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_WORD = r"(?:p|prob(?:a|s|ability|abilities)?|pred|score|logits?|output|class)"
_GAP = r"(?: - |[_.: ]+|-)"  # a second mark may be the class's own, as in p_-1 or ER-_prob
# The three forms are prob_cat, P(cat) and cat_prob. The group that matches holds the class.
_DECORATED = re.compile(
    rf"^(?:\.?(?:{_WORD}{_GAP})+(.+)|{_WORD} ?[(\[](.+)[)\]]|(.+?)(?:{_GAP}{_WORD}| ?\(%\)))$",
    re.IGNORECASE,
)
_BEFORE_NUMBER = re.compile(r"^[^\W\d]+ ?(?=\d+$)")  # as in p3, X3 or digit_3

Names = Sequence[str]


def number(cell: str) -> float:
    """Return a cell's number, or NaN if it holds none.

    >>> from helpers.audit.names import number
    >>> [number(cell) for cell in ("0,5", " 12.5 %", "1E-01", "cat")]
    [0.5, 0.125, 0.1, nan]
    """
    if "_" in cell:  # Python would read 18_25 as 1825
        return math.nan
    text = cell.replace(",", ".").replace("−", "-")
    # Per cent becomes an exponent, so that 12.3% is the very float that 0.123 is.
    text = re.sub(r"\s*%", "e-2", text)
    try:
        return float(text)
    except ValueError:
        return math.nan


def whole_number(cell: str) -> int | None:
    """Return the whole number that a label stands for, or None.

    >>> from helpers.audit.names import whole_number
    >>> [whole_number(cell) for cell in ("3", "3.0", "TRUE", "3.5", "cat")]
    [3, 3, 1, None, None]
    """
    value = number(cell)
    if value.is_integer():
        return int(value)
    return {"false": 0, "true": 1}.get(cell.casefold())


def loose(name: str) -> str:
    """Return a name without regard to case, to how accents are stored, or to its punctuation.

    R turns all the punctuation in a column's name into dots.
    """
    return re.sub(r"[\W_]", " ", unicodedata.normalize("NFKC", name).casefold())


def undecorated(name: str) -> str:
    """Return the class that a column's name stands for.

    >>> from helpers.audit.names import undecorated
    >>> [undecorated(name) for name in ("prob_cat", "P(cat)", "cat_prob", "cat")]
    ['cat', 'cat', 'cat', 'cat']
    """
    return _DECORATED.sub(r"\1\2\3", name)


def numeral(name: str) -> str:
    """Return a numbered column's number as it is written: the 003 of p003 or of prob_003."""
    return _BEFORE_NUMBER.sub("", undecorated(name))


def class_number(name: str) -> int | None:
    """Return the 3 of a name such as 3, 3.0 or p3. Return None for a name such as cat."""
    return whole_number(numeral(name))


def are_numbered(names: Names) -> bool:
    """Return whether each name stands for a number of its own."""
    return len(set(map(class_number, names)) - {None}) == len(names)


def _loose_class(name: str) -> str:
    return loose(undecorated(name))


def find(texts: Names, names: Names) -> list[int]:
    """Return the position of each text among the names, or -1.

    An exact match comes first. A looser one counts only if just one name fits.

    >>> from helpers.audit.names import find
    >>> find(["a", "A", "Sea lion", "3.0", "b"], ["A", "a", "p_sea.lion", "X3"])
    [1, 0, 2, 3, -1]
    """
    found: dict[str, int] = {}
    for spell in str, str.casefold, undecorated, class_number, _loose_class:
        keys: list[object] = list(map(spell, names))
        counts = Counter(keys)
        places = {key: k for k, key in enumerate(keys) if counts[key] == 1 and key is not None}
        for text in texts:
            # The text 2 may mean the name B2, but the text A2 does not.
            key = whole_number(text) if spell is class_number else spell(text)
            if key in places:
                found.setdefault(text, places[key])
    return [found.get(text, -1) for text in texts]


def listed(names: Sequence[object]) -> str:
    """Return the first six names, quoted for a message.

    >>> from helpers.audit.names import listed
    >>> listed("abcdefg")
    "'a', 'b', 'c', 'd', 'e', 'f' and 1 more"
    """
    text = ", ".join(f"{name!r:.60}" for name in names[:6])
    if len(names) > 6:
        text += f" and {len(names) - 6:,} more"
    return text
