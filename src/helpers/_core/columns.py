"""Tables' columns are matched by name, whether they hold features or classes' probabilities."""

from typing import Any

Names = tuple[str, ...]


def spelt(name: Any) -> str:
    """Return a column's or a class's name as text, so that 3, 3.0 and "3" are one name."""
    is_whole = isinstance(name, float) and name.is_integer()
    return str(int(name) if is_whole else name)


def column_names(table: Any) -> Names:
    """Return a table's column names as text. An array has none.

    >>> import pandas as pd
    >>> column_names(pd.DataFrame({"cat": [0.5], 7: [0.5]})), column_names([[0.5, 0.5]])
    (('cat', '7'), ())
    """
    return tuple(map(spelt, getattr(table, "columns", ())))


def numbered(count: int) -> Names:
    """Return the names that pandas gives to columns which have none: 0, 1, 2 and so on."""
    return tuple(map(str, range(count)))


def column_order(found: Names, wanted: Names, name: str) -> list[int] | None:
    """Return the place in `found` of each `wanted` column, or None if no column has to move.

    Where either side has no names, the columns can only be read by position.

    >>> column_order(("dog", "cat"), ("cat", "dog"), "probs")
    [1, 0]
    """
    if found == wanted:
        return None
    if sorted(found) == sorted(set(wanted)):
        return [found.index(column) for column in wanted]
    if found == numbered(len(found)) or wanted == numbered(len(wanted)):
        return None
    differences = sorted(set(found) ^ set(wanted)) or "order"
    raise ValueError(
        f"The columns of {name} differ from the first ones given, in {differences}. "
        "Pass the same columns."
    )


def match_columns(table: Any, wanted: Names, name: str) -> Any:
    """Return the table with its columns in the `wanted` order. Other columns are an error.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"dog": [0.25], "cat": [0.75]})
    >>> match_columns(table, ("cat", "dog"), "probs").to_numpy().tolist()
    [[0.75, 0.25]]
    """
    order = column_order(column_names(table), wanted, name)
    if order is None:
        return table
    columns = list(table.columns)
    return table[[columns[k] for k in order]]


def in_class_order(names: Names) -> Names:
    """Put classes that are numbered from 0 in order, so that class k is always column k.

    >>> in_class_order(("2", "0", "1")), in_class_order(("dog", "cat"))
    (('0', '1', '2'), ('dog', 'cat'))
    """
    numbers = numbered(len(names))
    return numbers if set(names) == set(numbers) else names


def class_names(table: Any) -> Names:
    """Return the classes of a table that has a column for each."""
    return in_class_order(column_names(table))
