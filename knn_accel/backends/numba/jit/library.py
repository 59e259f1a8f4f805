"""Kernels as Python calls them, and the loading of their object code."""

import logging
from collections.abc import Callable
from typing import Any

from knn_accel.errors import BackendUnavailableError

from . import code_files, entries, machine
from .fingerprint import fingerprint
from .signatures import TupleKind, parameter_names, signatures_of

logger = logging.getLogger("knn_accel")


class Kernel:
    """A compiled function. It returns an int, which is 0 if the Python function returns None."""

    def __init__(self, function: Callable[..., Any], library: "Library") -> None:
        self.function, self._library = function, library
        self.entries: list[tuple[Callable[..., int], tuple[Any, ...]]] = []
        """For each signature, its native entry and what that checks the arguments against."""

    def __call__(self, *arguments: Any) -> int:
        if not self._library.loaded:
            self._library.load()
        for entry, expected in self.entries:
            result = entry(arguments, expected, entries.HEADER_BYTES)
            if result == entries.FAILED:
                raise RuntimeError(f"The kernel {self.function.__name__} raised an exception.")
            if result != entries.REFUSED:
                return result
        raise TypeError(f"The kernel {self.function.__name__} {self._objection(arguments)}.")

    def _objection(self, arguments: tuple[Any, ...]) -> str:
        names = parameter_names(self.function)
        if len(arguments) != len(names):
            return f"takes {len(names)} arguments, not {len(arguments)}"
        faults = [
            fault
            for signature in signatures_of(self.function)
            for parameter in zip(signature.fields, arguments, names, strict=True)
            for fault in entries.faults(*parameter)
        ]
        return f"has no signature for these arguments: {'; or '.join(dict.fromkeys(faults))}"


class Library:
    """Kernels that are compiled together, into one piece of object code."""

    def __init__(self) -> None:
        self._kernels: dict[Callable[..., Any], Kernel] = {}
        self.manifest: list[tuple[Callable[..., Any], TupleKind]] = []
        """Each kernel with each of its signatures. Nothing else is ever compiled."""
        self.fingerprint = ""
        self.loaded = False

    def kernel(self, function: Callable[..., Any]) -> Kernel:
        """Decorate a function that Python calls. `signatures` says how to annotate it."""
        if self.fingerprint:
            raise RuntimeError(f"The kernel {function.__name__} is defined after `freeze`.")
        self._kernels[function] = Kernel(function, self)
        return self._kernels[function]

    def freeze(self) -> None:
        """Call this as soon as the kernels are imported, while their files are as Python read."""
        # The order of imports must not matter.
        functions = sorted(self._kernels, key=lambda each: (each.__module__, each.__qualname__))
        self.manifest = [(each, kinds) for each in functions for kinds in signatures_of(each)]
        self.fingerprint = fingerprint(self.manifest)

    def _symbols(self) -> list[str]:
        return [f"entry{i}_{function.__name__}" for i, (function, _) in enumerate(self.manifest)]

    def _compile(self, levels: list[str]) -> dict[str, bytes]:
        """The object code for each of some `machine.LEVELS`."""
        try:
            from . import compiler

            with machine.LOCK:
                source = compiler.lower(dict(zip(self._symbols(), self.manifest, strict=True)))
        except (ImportError, OSError) as error:
            raise BackendUnavailableError(
                f"The numba backend cannot run: {error}. Run `pip install --upgrade numba`."
            ) from None
        except AttributeError as error:  # the compiler uses parts of Numba that are not public
            raise BackendUnavailableError(
                f"The numba backend cannot run: this Numba cannot compile it ({error}). Install "
                "a wheel of knn_accel, which needs no compiler, or an older Numba."
            ) from error
        targets = {level: machine.Target(level) for level in levels}
        return {
            level: machine.object_code(source, target, vectorise=True)
            for level, target in targets.items()
        }

    def for_every_level(self) -> dict[code_files.Key, bytes]:
        """The object code that a package ships. What an earlier build left is used, if current."""
        keys = [code_files.Key(self.fingerprint, level) for level in machine.LEVELS]
        built = {key: code for key in keys if (code := code_files.read_shipped(key))}
        if len(built) == len(keys):
            return built
        compiled = self._compile(list(machine.LEVELS))
        if fingerprint(self.manifest) != self.fingerprint:
            raise RuntimeError("The kernels' sources changed while they were being compiled.")
        return {key: compiled[key.level] for key in keys}

    def _compile_and_cache(self, key: code_files.Key) -> bytes:
        logger.warning(
            "knn_accel is compiling its kernels, which takes some tens of seconds: it found none "
            "built from these sources for this platform. `pip install` builds them ahead of time."
        )
        code = self._compile([key.level])[key.level]
        if fingerprint(self.manifest) == key.fingerprint:  # else something changed since `freeze`
            code_files.write_cached(key, code)
        return code

    def load(self) -> None:
        """Make the kernels callable: from shipped code, else cached code, else by compiling."""
        with machine.LOCK:
            if self.loaded:
                return
            if not self.fingerprint:
                raise RuntimeError("A kernel is called before `freeze`.")
            key = code_files.Key(self.fingerprint, machine.host().level)
            code = (
                code_files.read_shipped(key)
                or code_files.read_cached(key)
                or self._compile_and_cache(key)
            )
            entries.link_python()
            addresses = machine.load(machine.new_engine(), code, self._symbols())
            for (function, signature), address in zip(self.manifest, addresses, strict=True):
                entry = entries.Entry(address), entries.expected_objects(signature)
                self._kernels[function].entries.append(entry)
            self.loaded = True


KERNELS = Library()
kernel = KERNELS.kernel
