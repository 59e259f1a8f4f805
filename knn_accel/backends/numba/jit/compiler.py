"""Turning kernels into LLVM's IR, with Numba. No other module imports it.

`numba.njit` would optimise each function for the CPU in hand, and make machine code of it that is
never run. So functions go through Numba's pipeline as they do in its own ahead-of-time compiler,
and come out as IR that suits any CPU.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.core.compiler import Flags, compile_extra
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic, typeof_impl
from numba.np.arrayobj import populate_array

from knn_accel.errors import BackendUnavailableError

from . import entries, marks, routines
from .signatures import ArrayKind, Kind, TupleKind
from .simd import I64

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


class _UnoptimisedLibrary(codegen.AOTCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass


class _Codegen(codegen.AOTCPUCodegen):
    _library_class = _UnoptimisedLibrary


_TYPING = cpu_target.typing_context
_CONTEXT = cpu_target.target_context.subtarget(_internal_codegen=_Codegen("kernels"))


@functools.cache
def _compile(helper: marks.Helper, argument_types: tuple[Any, ...]) -> Any:
    """Compile a function, and let others that are compiled later call it."""
    flags = Flags()
    flags.forceinline = helper.inline
    flags.error_model = "numpy"
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    # Kernels allocate nothing, so they can do without reference counts, which are atomic.
    flags.nrt = False
    # They have no array expressions, and skipping the pass that rewrites those saves time.
    flags.no_rewrites = True
    compiled = compile_extra(_TYPING, _CONTEXT, helper.function, argument_types, None, flags, {})
    _CONTEXT.insert_user_function(helper, compiled.fndesc, [compiled.library])
    return compiled


@functools.cache
def _template(helper: marks.Helper) -> Any:
    """What types a call of a helper or a method, by compiling it for those arguments."""

    class Template(AbstractTemplate):
        key = helper

        def generic(self, arguments: Any, keywords: Any) -> Any:
            if keywords:
                raise TypingError(f"{helper.function.__name__} takes no keyword arguments")
            is_method = hasattr(self, "this")
            given = (self.this, *arguments) if is_method else arguments
            signature = _compile(helper, tuple(map(types.unliteral, given))).signature
            signature = signature.replace(pysig=inspect.signature(helper.function))
            return signature.as_method() if is_method else signature

    return Template


@infer_getattr
class _DispatchedMethods(AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, record: Any, name: str) -> Any:
        if name not in marks.DISPATCHED or not hasattr(record.instance_class, name):
            return None
        method = marks.Helper(getattr(record.instance_class, name), marks.DISPATCHED[name])
        return types.BoundFunction(_template(method), record)


@functools.cache
def _intrinsic(caller: marks.Caller) -> Any:
    arity = routines.arity(caller.emitter)

    def call(typing_context: Any, address: Any, arguments: Any) -> Any:
        if len(arguments) != arity:
            raise TypingError(f"{caller.emitter.__name__} takes {arity} arguments")
        return types.int64(address, arguments), _generate_call

    return intrinsic(call)


def _generate_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, arguments = values
    kinds = signature.args[1]
    words = cgutils.alloca_once(builder, I64, size=len(kinds))
    for i, kind in enumerate(kinds):
        value = builder.extract_value(arguments, i)
        if isinstance(kind, types.Array):
            value = builder.ptrtoint(context.make_array(kind)(context, builder, value).data, I64)
        elif isinstance(kind, types.Float):
            value = builder.bitcast(value, I64)
        else:
            value = context.cast(builder, value, kind, types.int64)
        builder.store(value, builder.gep(words, [I64(i)]))
    return builder.call(builder.inttoptr(address, routines.SIGNATURE.as_pointer()), [words])


def _type_of_intrinsic(function: Any) -> Any:
    _TYPING.refresh()  # it may have been made only now
    return _TYPING.resolve_value_type(function)


@typeof_impl.register(marks.Helper)
def _type_of_helper(helper: marks.Helper, context: Any) -> Any:
    if helper is marks.trailing_zeros:
        return _type_of_intrinsic(numbers.trailing_zeros)
    return types.Function(_template(helper))


@typeof_impl.register(marks.Caller)
def _type_of_caller(caller: marks.Caller, context: Any) -> Any:
    return _type_of_intrinsic(_intrinsic(caller))


def _numba_type(kind: Kind) -> Any:
    if isinstance(kind, ArrayKind):
        return types.Array(numba.from_dtype(kind.dtype), kind.ndim, "C", readonly=not kind.written)
    if isinstance(kind, TupleKind):
        return types.BaseTuple.from_types([_numba_type(each) for each in kind.fields], kind.record)
    return _SCALARS[kind]


def _numba_value(builder: Any, numba_type: Any, unpacked: Any) -> Any:
    """What an entry has unpacked, in the form that Numba passes it."""
    context = _CONTEXT
    if isinstance(numba_type, types.BaseTuple):
        fields = [_numba_value(builder, *each) for each in zip(numba_type, unpacked, strict=True)]
        return context.make_tuple(builder, numba_type, fields)
    if isinstance(numba_type, types.Array):
        array = context.make_array(numba_type)(context, builder)
        data = builder.bitcast(unpacked.data, array.data.type)
        itemsize = context.get_abi_sizeof(context.get_data_type(numba_type.dtype))
        populate_array(array, data, unpacked.shape, unpacked.strides, itemsize, meminfo=None)
        return array._getvalue()
    return unpacked


def _write_entry(module: Any, symbol: str, signature: TupleKind, compiled: Any) -> None:
    context, result_type = _CONTEXT, compiled.signature.return_type
    if result_type != types.none and not isinstance(result_type, types.Integer):
        raise TypeError(f"{compiled.fndesc.qualname} must return an int or None.")
    writer = entries.EntryWriter(ir.Function(module, entries.SIGNATURE, symbol), signature)
    builder, argument_types = writer.builder, compiled.signature.args
    unpacked = zip(argument_types, writer.unpack_arguments(), strict=True)
    arguments = [_numba_value(builder, *each) for each in unpacked]
    callee = context.declare_function(module, compiled.fndesc)
    with writer.without_gil():
        status, result = context.call_conv.call_function(
            builder, callee, result_type, argument_types, arguments
        )
    if result_type == types.none:
        result = I64(0)
    else:
        result = context.cast(builder, result, result_type, types.int64)
    builder.ret(builder.select(status.is_error, I64(entries.FAILED), result))


@contextlib.contextmanager
def _without_bounds_checks() -> Iterator[None]:
    """NUMBA_BOUNDSCHECK overrides any flag, and the slower code would outlive it in the cache."""
    setting, numba.config.BOUNDSCHECK = numba.config.BOUNDSCHECK, False
    try:
        yield
    finally:
        numba.config.BOUNDSCHECK = setting


def lower(manifest: dict[str, tuple[Callable[..., Any], TupleKind]]) -> str:
    """One module of IR, which exports an entry under each of the manifest's symbols."""
    if numba.config.DISABLE_JIT:
        raise BackendUnavailableError(
            "The numba backend cannot run: its kernels need compiling, and Numba's compiler is "
            "off. Unset NUMBA_DISABLE_JIT."
        )
    with global_compiler_lock, _without_bounds_checks():
        library = _CONTEXT.codegen().create_library("kernels")
        module = library.create_ir_module("entries")
        for symbol, (function, signature) in manifest.items():
            argument_types = tuple(_numba_type(each) for each in signature.fields)
            compiled = _compile(marks.helper(function), argument_types)
            _write_entry(module, symbol, signature, compiled)
            library.add_linking_library(compiled.library)
        library.add_ir_module(module)
        library.finalize()
    with llvm.parse_assembly(library.get_llvm_str()) as linked:
        for each in (*linked.functions, *linked.global_variables):
            if not each.is_declaration and each.name not in manifest:
                each.linkage = "internal"
        return str(linked)
