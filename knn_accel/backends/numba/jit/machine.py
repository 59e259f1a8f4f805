"""The CPU that code is made for, and LLVM's steps from IR to an address that can be called."""

import contextlib
import functools
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from knn_accel.errors import BackendUnavailableError
from knn_accel.forking import LOADING

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

TRIPLE = llvm.get_process_triple()

# Kernels are compiled for these levels of the x86-64 ABI, best first. Each has what it requires.
# The level for AVX-512 is no faster, as the wide vectors are all in routines.
_V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_X86_LEVELS = {"x86-64-v3": _V3, "x86-64": set()}
LEVELS: dict[str, set[str]] = _X86_LEVELS if TRIPLE.startswith("x86_64") else {"generic": set()}

# Of a 64-bit ELF symbol: where its name begins, and its section, which is 0 if it is undefined.
_ELF_SYMBOL = struct.Struct("=I2xH16x")

LOCK = LOADING

# Kernels hold only the addresses of an engine's code.
_engines: list[Any] = []


class Target(NamedTuple):
    cpu: str
    features: str = ""
    """LLVM's list of what to add to the CPU's own features or take away, as in "+avx,-fma"."""

    @property
    def enabled(self) -> set[str]:
        return {feature[1:] for feature in self.features.split(",") if feature.startswith("+")}

    @property
    def level(self) -> str:
        """The best of LEVELS that it can run."""
        return next(level for level, required in LEVELS.items() if required <= self.enabled)


def _host_features() -> str:
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system
        return ""
    if os.environ.get("NUMBA_ENABLE_AVX") == "0":
        features.update({name: False for name in features if name.startswith("avx")})
    return str(features.flatten())


@functools.cache
def host() -> Target:
    """This CPU, or the one that Numba's environment variables put in its place."""
    named = os.environ.get("NUMBA_CPU_NAME", "")
    with LOCK:
        # LLVM also calls a CPU that it does not know "generic", but that one keeps its features.
        features = "" if named.lower() == "generic" else _host_features()
        cpu = named or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES", features)
    if unsigned := [each for each in features.split(",") if each and each[0] not in "+-"]:
        raise BackendUnavailableError(  # LLVM would abort the process
            f"The numba backend cannot run: NUMBA_CPU_FEATURES has {unsigned[0]!r}. Each feature "
            "begins with + or -, as in '+avx2,+fma'."
        )
    return Target(cpu, features)


def _new_machine(target: Target) -> Any:
    """The options are those of Numba's own JIT."""
    relocation = {"x86": "static", "ppc": "pic"}.get(TRIPLE[:3], "default")
    # Under a CPU's name that it does not know, LLVM would abort for lack of this feature.
    features = ["+64bit"] * TRIPLE.startswith("x86_64") + [target.features]
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        target.cpu,
        ",".join(filter(None, features)),
        opt=3,
        reloc=relocation,
        codemodel="jitdefault",
        jit=True,
    )


_machine = functools.cache(_new_machine)


def _free(passes: Any) -> None:
    """In llvmlite 0.50, closing a pass manager finds the wrong base class, and leaks."""
    bases = [each for each in type(passes).__mro__ if each is not llvm.ffi.ObjectRef]
    next(vars(each)["_dispose"] for each in bases if "_dispose" in vars(each))(passes)
    passes.detach()


@contextlib.contextmanager
def _optimised(source: str, target: Target, vectorise: bool) -> Iterator[Any]:
    with (
        LOCK,
        llvm.create_context() as context,
        llvm.parse_assembly(source, context) as module,
        llvm.create_pipeline_tuning_options(speed_level=3) as options,
    ):
        module.triple = TRIPLE
        with _machine(target).target_data as layout:
            module.data_layout = str(layout)
        module.verify()
        options.loop_vectorization = vectorise
        options.slp_vectorization = False
        with llvm.create_pass_builder(_machine(target), options) as builder:
            passes = builder.getModulePassManager()
            passes.run(module, builder)
            _free(passes)
        yield module


def object_code(source: str, target: Target, vectorise: bool = False) -> bytes:
    """Compile IR. LLVM looks for loops to `vectorise` only if asked, as that takes time."""
    with _optimised(source, target, vectorise) as module:
        return bytes(_machine(target).emit_object(module))


def assembly(source: str, target: Target) -> str:
    """What `object_code` holds, as text."""
    with _optimised(source, target, vectorise=False) as module:
        return str(_machine(target).emit_assembly(module))


def undefined_symbols(code: bytes) -> set[str]:
    """What ELF object code needs from the process. LLVM makes ELF everywhere but on macOS."""
    with LOCK, llvm.ObjectFileRef.from_data(code) as file:
        names = (b".symtab", b".strtab")
        tables = {each.name(): each.data() for each in file.sections() if each.name() in names}
    symbols = _ELF_SYMBOL.iter_unpack(tables.get(b".symtab", b""))
    starts = [start for start, section in symbols if start and not section]
    return {tables[b".strtab"][start:].partition(b"\0")[0].decode() for start in starts}


def new_engine() -> Any:
    """What owns loaded code. It takes half a megabyte, and lives as long as the process."""
    with LOCK:
        try:
            llvm.check_jit_execution()
        except OSError as error:
            raise BackendUnavailableError(f"The numba backend cannot run: {error}") from None
        # Making an engine also opens the process's own symbols to LLVM.
        _engines.append(llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host())))
        return _engines[-1]


def load(engine: Any, code: bytes, names: list[str]) -> list[int]:
    """Put object code in memory, and return the addresses of functions that are new to `engine`."""
    with LOCK:
        # LLVM would abort the process over a symbol that it cannot find.
        missing = [name for name in undefined_symbols(code) if not llvm.address_of_symbol(name)]
        if missing:
            raise BackendUnavailableError(
                f"The numba backend cannot run: this process lacks {', '.join(sorted(missing))}."
            )
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return [engine.get_function_address(name) for name in names]
