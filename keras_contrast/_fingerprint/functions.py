"""Telling the user's code from a library's, and finding the variables that it reads."""

import argparse
import contextlib
import dis
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from keras_contrast._types import Config


def is_from_a_library(definition: Any) -> bool:
    """Whether a module, class or function is installed code, which its name identifies."""
    module = definition.__name__ if inspect.ismodule(definition) else definition.__module__ or ""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_known = module.partition(".")[0] in {"keras_contrast", *sys.stdlib_module_names}
    return is_known or "site-packages" in file or "dist-packages" in file


def surroundings(function: types.FunctionType) -> Config:
    variables = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    read, uses = {}, list(_uses(function.__code__))
    # What a function writes to is its log or its counter, and no input.
    written = {name for name, _, is_changed in uses if is_changed}
    for name, attribute, _ in uses:
        if name not in variables or name in written:
            continue
        if attribute and is_namespace(variables[name]):
            read[f"{name}.{attribute}"] = getattr(variables[name], attribute, None)
        elif not inspect.ismodule(variables[name]):
            read[name] = variables[name]
    return read


def _uses(code: types.CodeType) -> Iterator[tuple[str, str | None, bool]]:
    """Each use of an outside variable: its name, the attribute taken, and whether it is changed."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            yield step.argval, None, True
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            first, *second = steps[index + 1 : index + 3]
            attribute = first.argval if first.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
            sets_item = any(each.opname == "STORE_SUBSCR" for each in second)
            yield step.argval, attribute, sets_item or attribute in ("append", "extend")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _uses(constant)


def is_namespace(value: Any) -> bool:
    """Whether it holds the user's settings or functions, of which only those in use matter."""
    if inspect.ismodule(value) or inspect.isclass(value):
        return not is_from_a_library(value)
    return isinstance(value, argparse.Namespace | types.SimpleNamespace)
