"""A kernel's native entry, which checks and unpacks Python's arguments, and releases the GIL.

An entry is `int64 entry(PyObject *arguments, PyObject *expected, int64 header_bytes)`, where
`expected` holds the classes and dtypes to check against. It calls only CPython's stable ABI, and
reads arrays through the fields that NumPy's ABI fixes, so one build serves every version of both.
The caller's tuple keeps all that is unpacked alive.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from .signatures import ArrayKind, Kind, TupleKind, parts
from .simd import F64, I8, I32, I64, Pointer, Value, declare

_OBJECT = I8.as_pointer()
SIGNATURE = ir.FunctionType(I64, [_OBJECT, _OBJECT, I64])
Entry = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.py_object, ctypes.c_int64)
# What an entry returns in place of the kernel's result: if an argument does not suit it, and if the
# kernel raises an exception.
REFUSED, FAILED = -(2**63), 1 - 2**63

HEADER_BYTES = object.__basicsize__
"""What every Python object begins with. Its last word is the object's class. Without the GIL it is
longer, so it is not built into the code."""
_WORD_BYTES = 8
# The words of a PyArrayObject that follow its header.
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_PY_EQ = 2

# The functions of CPython that entries call, and what each returns.
_PYTHON_API = {
    "PyErr_Occurred": _OBJECT,
    "PyEval_RestoreThread": ir.VoidType(),
    "PyEval_SaveThread": _OBJECT,
    "PyFloat_AsDouble": F64,
    "PyLong_AsLongLong": I64,
    "PyObject_IsTrue": I32,
    "PyObject_RichCompareBool": I32,
    "PyTuple_GetItem": _OBJECT,
    "PyTuple_Size": I64,
    "PyType_IsSubtype": I32,
}
_CONVERSIONS = {int: "PyLong_AsLongLong", float: "PyFloat_AsDouble", bool: "PyObject_IsTrue"}


class ArrayFields(NamedTuple):
    data: Any
    shape: list[Any]
    strides: list[Any]


def link_python() -> None:
    """Tell LLVM where CPython's functions are, as an embedded interpreter may not export them."""
    for name in _PYTHON_API:
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)


def expected_objects(signature: TupleKind) -> tuple[Any, ...]:
    """An entry's second argument."""
    records = [part.record for part in parts(signature) if isinstance(part, TupleKind)]
    dtypes = [part.dtype for part in parts(signature) if isinstance(part, ArrayKind)]
    return tuple(dict.fromkeys([np.ndarray, *records, *dtypes]))


class EntryWriter:
    """Writes the body of an entry, all but the call of the kernel."""

    def __init__(self, function: Any, signature: TupleKind) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._signature = signature
        self._arguments, self._expected, self._header_bytes = function.args
        self._places = {each: place for place, each in enumerate(expected_objects(signature))}
        self._refusal = function.append_basic_block("refusal")
        ir.IRBuilder(self._refusal).ret(I64(REFUSED))

    def unpack_arguments(self) -> list[Any]:
        """Their values: nested lists for tuples, `ArrayFields` for arrays, and LLVM's scalars."""
        return self._unpack_tuple(self._signature, self._arguments)

    @contextlib.contextmanager
    def without_gil(self) -> Iterator[None]:
        state = self._python("PyEval_SaveThread")
        yield
        self._python("PyEval_RestoreThread", state)

    def _python(self, name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(_PYTHON_API[name], [each.type for each in arguments])
        return self.builder.call(declare(self.builder.module, signature, name), arguments)

    def _value(self, raw: Any) -> Value:
        return Value(self.builder, raw)

    def _require(self, condition: Value) -> None:
        passed = self.builder.append_basic_block()
        self.builder.cbranch(condition.raw, passed, self._refusal)
        self.builder.position_at_end(passed)

    def _wanted(self, class_or_dtype: Any) -> Any:
        return self._python("PyTuple_GetItem", self._expected, I64(self._places[class_or_dtype]))

    def _field(self, instance: Any, word: int, element: Any) -> Value:
        """Words count from the end of the object's header."""
        place = (
            Pointer(self.builder, instance, I8)
            + self._value(self._header_bytes)
            + word * _WORD_BYTES
        )
        return place.to(element).load()

    def _require_class(self, instance: Any, wanted: type) -> None:
        actual = self._field(instance, -1, _OBJECT).raw
        is_subclass = self._python("PyType_IsSubtype", actual, self._wanted(wanted))
        self._require(self._value(is_subclass).differs(0))

    def _unpack(self, kind: Kind, instance: Any) -> Any:
        if isinstance(kind, TupleKind):
            return self._unpack_tuple(kind, instance)
        if isinstance(kind, ArrayKind):
            return self._unpack_array(kind, instance)
        number = self._python(_CONVERSIONS[kind], instance)
        # One that does not convert has set an exception, which ctypes raises.
        error = self.builder.ptrtoint(self._python("PyErr_Occurred"), I64)
        self._require(self._value(error).equals(0))
        return self._value(number).differs(0).raw if kind is bool else number

    def _unpack_tuple(self, kind: TupleKind, instance: Any) -> list[Any]:
        self._require_class(instance, kind.record)
        self._require(self._value(self._python("PyTuple_Size", instance)).equals(len(kind.fields)))
        return [
            self._unpack(field, self._python("PyTuple_GetItem", instance, I64(place)))
            for place, field in enumerate(kind.fields)
        ]

    def _unpack_array(self, kind: ArrayKind, instance: Any) -> ArrayFields:
        self._require_class(instance, np.ndarray)
        flags = _C_CONTIGUOUS | _ALIGNED | (_WRITEABLE if kind.written else 0)
        has_flags = (self._field(instance, _FLAGS, I32) & flags).equals(flags)
        has_ndim = self._field(instance, _NDIM, I32).equals(kind.ndim)
        dtypes = self._field(instance, _DTYPE, _OBJECT).raw, self._wanted(kind.dtype)
        has_dtype = self._value(self._python("PyObject_RichCompareBool", *dtypes, I32(_PY_EQ))) > 0
        self._require(has_flags & has_ndim & has_dtype)

        def for_each_axis(word: int) -> list[Any]:
            values = self._field(instance, word, I64).pointer(I64)
            return [(values + axis).load().raw for axis in range(kind.ndim)]

        data = self._field(instance, _DATA, _OBJECT).raw
        return ArrayFields(data, for_each_axis(_SHAPE), for_each_axis(_STRIDES))


def _array_faults(kind: ArrayKind, value: Any, name: str) -> Iterator[str]:
    if not isinstance(value, np.ndarray):
        yield f"{name} must be an array, not {type(value).__name__}"
    elif (value.ndim, value.dtype) != (kind.ndim, kind.dtype):
        yield f"{name} must be {kind.ndim}-D {kind.dtype}, not {value.ndim}-D {value.dtype}"
    elif not (value.flags.c_contiguous and value.flags.aligned):
        yield f"{name} must be C-contiguous and aligned"
    elif kind.written and not value.flags.writeable:
        yield f"{name} must be writable"


def _tuple_faults(kind: TupleKind, value: Any, name: str) -> Iterator[str]:
    if not issubclass(type(value), kind.record):
        yield f"{name} must be a {kind.record.__name__}, not {type(value).__name__}"
    elif len(value) != len(kind.fields):
        yield f"{name} must have {len(kind.fields)} items, not {len(value)}"
    else:
        labels = getattr(kind.record, "_fields", range(len(value)))
        for field, item, label in zip(kind.fields, value, labels, strict=True):
            yield from faults(field, item, f"{name}.{label}")


def faults(kind: Kind, value: Any, name: str) -> Iterator[str]:
    """Why an entry refused a value, in words."""
    if isinstance(kind, ArrayKind):
        yield from _array_faults(kind, value, name)
    elif isinstance(kind, TupleKind):
        yield from _tuple_faults(kind, value, name)
