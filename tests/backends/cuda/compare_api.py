"""`python -m tests.backends.cuda.compare_api`: list what the stand-in has that the real CuPy lacks.

The package runs on the stand-in, so it can use no name or keyword that the stand-in lacks.
"""

import inspect
import json
import re
import types

import cupy

from . import stand_in

# How the stand-in is built, as opposed to what it offers.
INTERNAL = {"ndarray.__init__", "cuda.Event.__init__", "RawKernel.__init__", "cuda.Stream.enqueue"}
INTERNAL |= {"cuda.runtime.CUDARuntimeError.__init__", "cuda.Device.__init__"}


def real_parameters(function, owner):
    """Compiled functions give their signature in their docstring, or in their class's."""
    if inspect.isfunction(function) or type(function).__name__.startswith("cython"):
        return list(inspect.signature(function).parameters)
    header = "\n".join(filter(None, [function.__doc__, owner.__doc__]))
    return re.findall(r"\w+", header)


def differences(ours, theirs, path=""):
    for name, member in vars(ours).items():
        special = name.startswith("__") and inspect.isfunction(member)
        if (name.startswith("_") and not special) or path + name in INTERNAL:
            continue
        if not hasattr(theirs, name):
            yield path + name
        elif isinstance(member, types.SimpleNamespace) or (
            inspect.isclass(member) and member.__module__.startswith("tests")
        ):
            yield from differences(member, getattr(theirs, name), f"{path}{name}.")
        elif inspect.isfunction(member) and (not special or name in ("__init__", "__call__")):
            real = getattr(theirs, name)
            known = ["out"] if isinstance(real, cupy.ufunc) else real_parameters(real, theirs)
            for parameter in inspect.signature(member).parameters.values():
                if parameter.default is not parameter.empty and parameter.name not in known:
                    yield f"{path}{name}({parameter.name}=)"


if __name__ == "__main__":
    fake = stand_in.build()
    fake.no_such_function = fake.empty
    fake.zeros_like = lambda a, no_such_keyword=None: a
    found = list(differences(fake, cupy))
    for owner, name in [
        (cupy.cuda.MemoryPool, "free_bytes"),
        (cupy.cuda.MemoryPointer, "ptr"),
        (cupy.cuda.Device, "id"),
        (cupy.ndarray, "device"),
        (cupy.RawKernel, "max_dynamic_shared_size_bytes"),
    ]:
        found += [] if hasattr(owner, name) else [name]
    print(json.dumps(found))
