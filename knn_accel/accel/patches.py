"""Putting replacements for some methods on the libraries' own classes, and taking them off."""

import ctypes
import functools
import gc
import inspect
import logging
import sys
from collections.abc import Sequence
from typing import Any

import sklearn

from ..forking import LOADING
from .importing import ImportWatch
from .reliance import broken_reliance
from .routes import PATCHES, Patch
from .session import Session

UNPATCHED = object()
# Py_TPFLAGS_IMMUTABLETYPE, which a class that is written in C has.
IMMUTABLE = 1 << 8

# Each class or module and name that is patched, with what it had itself under that name.
_originals: list[tuple[Any, str, Any]] = []


@functools.cache
def _say_off(what: str, reason: str) -> None:
    logging.getLogger("knn_accel").warning(
        "knn_accel's accelerator is off for %s, as %s.", what, reason
    )


def _assign(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, type) and owner.__flags__ & IMMUTABLE:  # as SciPy's cKDTree is
        (namespace,) = gc.get_referents(vars(owner))
        namespace[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    elif value is UNPATCHED:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


def _put_on(patch: Patch, session: Session) -> None:
    module = sys.modules[patch.module]
    owner = getattr(module, patch.owner) if patch.owner else module
    original = inspect.getattr_static(owner, patch.method)
    replacement: Any
    if isinstance(original, classmethod):
        replacement = classmethod(patch.replace(original.__func__, session))
    else:
        replacement = patch.replace(original, session)
    _originals.append((owner, patch.method, vars(owner).get(patch.method, UNPATCHED)))
    _assign(owner, patch.method, replacement)


def apply(session: Session, others: Sequence[Patch], is_worker: bool = False) -> None:
    """Put on `PATCHES` and some `others`, in place of any that are on.

    A module that has not been imported is patched if it ever is. The main process says, once, what
    stays off.
    """
    say_off = (lambda what, reason: None) if is_worker else _say_off
    patches = (*PATCHES, *others)

    def patch_module(module: str) -> None:
        for patch in (each for each in patches if each.module == module):
            try:
                _put_on(patch, session)
            except (AttributeError, TypeError) as error:
                say_off(f"{patch.owner or module}.{patch.method}", str(error))

    with LOADING:
        restore()
        if reason := broken_reliance():
            say_off(f"all of scikit-learn {sklearn.__version__}", reason)
            return
        modules = {patch.module for patch in patches}
        for module in sorted(modules & sys.modules.keys()):
            patch_module(module)
        sys.meta_path.insert(0, ImportWatch(modules - sys.modules.keys(), patch_module))


def restore() -> None:
    with LOADING:
        sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, ImportWatch)]
        while _originals:
            _assign(*_originals.pop())
