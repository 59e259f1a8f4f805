"""Copies of the project, and the environment of a user who has never run it."""

import os
import shutil

from knn_accel.backends.numba.jit import code_files
from tests.helpers import ROOT


def copy_checkout(folder, compiled):
    """What a wheel is built from, with or without the object code that a build leaves there."""
    ignored = ["__pycache__"] if compiled else ["__pycache__", code_files.SHIPPED_FOLDER]
    shutil.copytree(
        ROOT / "knn_accel", folder / "knn_accel", ignore=shutil.ignore_patterns(*ignored)
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def plain_environment():
    """Without anything that points to this checkout, or to a cache."""
    prefixes = ("PYTHON", "NUMBA_", "XDG_")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


def new_user(home):
    return plain_environment() | dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA"], str(home))
