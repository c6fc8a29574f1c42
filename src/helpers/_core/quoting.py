"""Keep users' names as text: in a terminal, in a spreadsheet, and in a line for a shell."""

import os
import re
import shlex

# Control characters, line separators, changes of the text's direction, and undecodable bytes.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Spell out control characters, with which a name could take over a terminal.

    >>> print(printable("a\x1b[2J"))
    a\x1b[2J
    """
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def inert(name: str) -> str:
    """Keep a spreadsheet from running a name as a formula, by marking it as text.

    >>> inert("=1+1"), inert("cat")
    ("'=1+1", 'cat')
    """
    if name.lstrip().startswith(tuple("=+-@")):
        name = "'" + name
    return printable(name)


def for_shell(word: str) -> str:
    r"""Quote a word for a shell, with any control character spelt in a way that it reads back.

    >>> print(for_shell("my file"), for_shell("a\n"))
    'my file' $'\x61\x0a'
    """
    spelt = "".join(f"\\x{byte:02x}" for byte in os.fsencode(word))
    return shlex.quote(word) if word.isprintable() else f"$'{spelt}'"
