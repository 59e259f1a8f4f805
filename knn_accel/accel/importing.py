"""Doing something to a module once the script imports it, and never importing it ourselves."""

import importlib.util
import sys
from collections.abc import Callable
from typing import Any


class ImportWatch:
    """While it is in `sys.meta_path`, it calls `on_import` after each of some modules has run."""

    def __init__(self, modules: set[str], on_import: Callable[[str], None]) -> None:
        self.modules, self.on_import = modules, on_import

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.modules:
            return None
        self.modules.remove(name)  # so that the other finders are asked
        spec: Any = importlib.util.find_spec(name)
        if spec is not None:
            spec.loader = _Announcing(spec.loader, self)
        return spec


class _Announcing:
    def __init__(self, loader: Any, watch: ImportWatch) -> None:
        self._loader, self._watch = loader, watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self._watch in sys.meta_path:
            self._watch.on_import(module.__name__)
