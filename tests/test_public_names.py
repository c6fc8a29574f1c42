"""Every released name, argument and flag still exists, and accepts the calls that it did.

public_names.json lists them. Never edit it to make a test pass. At a release, once these tests
pass, add what is new with `python tests/test_public_names.py`.
"""

import enum
import importlib
import inspect
import json
import pkgutil
import re
from inspect import Parameter
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import typer

import helpers
from helpers import cli

LISTING = Path(__file__).with_name("public_names.json")
# Defaults that gave wrong results. Each needs its upgrade step in the changelog.
CHANGED_DEFAULTS = {
    "helpers.posteriors.SGD": ["batch_size=80"],
    "helpers.posteriors.MFV": ["batch_size=80", "scale_step_size=None", "validate_every=10"],
    "helpers.posteriors.SGHMC": ["batch_size=80", "burn_in_epochs=0"],
    "helpers.posteriors.Laplace": ["prior_precision=1.0", "link='probit'"],
}
CHANGED_FLAGS = {"sets --seed": "--seed 0"}
STARS = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def parameters(function):
    """Spell out a signature, as in ["x", "/", "alpha=0.1", "*", "seed=0"]."""
    words, before = [], None
    for name, p in inspect.signature(function).parameters.items():
        if name.startswith("_"):
            continue
        if before == p.POSITIONAL_ONLY != p.kind:
            words += ["/"]
        if p.kind == p.KEYWORD_ONLY and before not in (p.KEYWORD_ONLY, p.VAR_POSITIONAL):
            words += ["*"]
        default = "" if p.default is p.empty else f"={getattr(p.default, '__name__', p.default)!r}"
        words += [STARS.get(p.kind, "") + name + default]
        before = p.kind
    return words


def members(cls):
    """Map a class's methods to their parameters, and its attributes to None."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("helpers."):
            names = [*vars(base), *inspect.get_annotations(base)]
            names += re.findall(r"\bself\.(\w+)\b[\w., :]* = ", inspect.getsource(base))
            for name in names:
                if name == "__call__" or not name.startswith("_"):
                    value = getattr(cls, name, None)
                    is_method = inspect.isfunction(value) or inspect.ismethod(value)
                    found[name] = parameters(value) if is_method else None
    return found


def public_names():
    found = {}
    for part in pkgutil.walk_packages(helpers.__path__, "helpers."):
        module = importlib.import_module(part.name)
        for name in getattr(module, "__all__", []):
            value, path = getattr(module, name), f"{part.name}.{name}"
            found[path] = parameters(value) if callable(value) else None
            if inspect.isclass(value):
                found |= {f"{path}.{member}": kept for member, kept in members(value).items()}
    return found


def choices(hint):
    """Return the words that an annotation allows, or none if it allows any."""
    if isinstance(hint, enum.EnumMeta):
        return [member.value for member in hint]
    return [hint] if isinstance(hint, str) else [c for a in get_args(hint) for c in choices(a)]


def flags():
    """Describe each command's options by their spellings, and its arguments by their places."""
    found = {}
    for name, command in typer.main.get_command(cli.app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for p in command.params:
            spellings = [arguments.index(p)] if p in arguments else p.opts + p.secondary_opts
            for spelling in spellings:
                found[f"{name} {spelling}"] = {
                    "required": p.required,
                    "default": str(p.default),
                    "values": 0 if getattr(p, "is_flag", False) else p.nargs,
                    "repeats": p.multiple,
                    "choices": choices(get_type_hints(command.callback)[p.name]),
                }
    return found


def positional(words):
    """Return the names that a call can fill in order."""
    end = next((i for i, word in enumerate(words) if word.startswith("*")), len(words))
    return [word.partition("=")[0] for word in words[:end]]


def broken_calls(old, new):
    """Say how a call that the old parameters accepted could fail, or mean something else."""
    if positional(new)[: len(positional(old))] != positional(old):
        yield f"no longer starts with {positional(old)}"
    names = {word.partition("=")[0] for word in new}
    for word in set(old) - {"*", *new}:
        if word not in names:  # a parameter that had no default may gain one
            yield f"has lost {word}"
    for word in set(new) - set(old):
        if "=" not in word and not word.startswith("*"):
            yield f"now needs {word}"


@pytest.fixture(scope="module")
def released():
    return json.loads(LISTING.read_text("utf-8"))


def test_every_name_accepts_the_same_calls(released):
    now, faults = public_names(), []
    for name, old in released["names"].items():
        if name not in now:
            faults += [f"{name} is gone"]
        elif old is not None:
            changed = CHANGED_DEFAULTS.get(name, [])
            old = [word.partition("=")[0] if word in changed else word for word in old]
            faults += [f"{name} {fault}" for fault in broken_calls(old, now[name] or [])]
    assert not faults, "\n".join(faults)


def test_the_changelog_says_how_to_get_each_old_default():
    changelog = (LISTING.parents[1] / "CHANGELOG.md").read_text("utf-8").replace('"', "'")
    olds = [word for words in CHANGED_DEFAULTS.values() for word in words]
    assert [old for old in [*olds, *CHANGED_FLAGS.values()] if f"`{old}`" not in changelog] == []


def test_every_command_accepts_the_same_flags(released):
    now = flags()
    assert released["flags"].keys() - now.keys() == set()
    for flag, old in released["flags"].items():
        new = now[flag]
        assert not new["choices"] or set(old["choices"] or [None]) <= set(new["choices"]), flag
        assert new["values"] == old["values"], flag
        assert new["repeats"] >= old["repeats"], flag
        default = new["default"] if flag in CHANGED_FLAGS else old["default"]
        assert old["required"] or (new["required"], new["default"]) == (False, default), flag
    commands = {flag.split()[0] for flag in released["flags"]}
    added = now.keys() - released["flags"].keys()
    assert [flag for flag in added if flag.split()[0] in commands and now[flag]["required"]] == []


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        (lambda x, y=1, *, z=2, more=3: 0, False),
        (lambda x=0, y=1, z=2: 0, False),
        (lambda a, y=1, *, z=2: 0, True),
        (lambda x, /, y=1, *, z=2: 0, True),
        (lambda x, more=3, y=1, *, z=2: 0, True),
        (lambda x, *, y=1, z=2: 0, True),
        (lambda x, y, *, z=2: 0, True),
        (lambda x, y=1, *, z=3: 0, True),
        (lambda x, y=1: 0, True),
        (lambda x, y=1, *, z=2, more: 0, True),
    ],
)
def test_which_changes_break_a_call(new, is_broken):
    old = parameters(lambda x, y=1, *, z=2: 0)
    assert any(broken_calls(old, parameters(new))) == is_broken


if __name__ == "__main__":
    sections = []
    for title, entries in ("names", public_names()), ("flags", flags()):
        lines = [f'  "{name}": {json.dumps(entry)}' for name, entry in sorted(entries.items())]
        sections += [f'"{title}": {{\n' + ",\n".join(lines) + "\n}"]
    LISTING.write_text("{" + ",\n".join(sections) + "}\n", "utf-8")
