"""A thin layer over llvmlite, so that vector code reads as arithmetic.

No fast-math flag is ever set: LLVM neither reorders nor fuses what is written with operators.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def vector(element: Any, lanes: int) -> Any:
    """The type of `lanes` elements, where 0 lanes means a scalar."""
    return ir.VectorType(element, lanes) if lanes else element


def declare(module: Any, signature: Any, name: str) -> Any:
    """A function that is defined elsewhere, or by LLVM."""
    return module.globals.get(name) or ir.Function(module, signature, name)


def _stack_slot(builder: Any, element: Any, size: int | None = None) -> Any:
    """In the function's first block, so that a loop does not grow the stack."""
    with builder.goto_entry_block():
        return builder.alloca(element, size)


def _operator(integer: str, real: str) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        emit = getattr(self.builder, real if self.is_real else integer)
        return self.wrap(emit(self.raw, self.like(other).raw))

    return apply


def _comparison(sign: str) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        emit = self.builder.fcmp_ordered if self.is_real else self.builder.icmp_signed
        return self.wrap(emit(sign, self.raw, self.like(other).raw))

    return apply


class Value:
    """A scalar or vector in a register. Python numbers and scalars broadcast against it."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw
        self.lanes = raw.type.count if isinstance(raw.type, ir.VectorType) else 0
        self.element = raw.type.element if self.lanes else raw.type
        self.is_real = not isinstance(self.element, ir.IntType)

    __add__, __sub__ = _operator("add", "fadd"), _operator("sub", "fsub")
    __mul__, __truediv__ = _operator("mul", "fmul"), _operator("sdiv", "fdiv")
    __and__, __or__ = _operator("and_", ""), _operator("or_", "")
    __xor__ = _operator("xor", "")
    __lshift__, __rshift__ = _operator("shl", ""), _operator("ashr", "")
    __lt__, __le__, __gt__ = _comparison("<"), _comparison("<="), _comparison(">")
    equals, differs = _comparison("=="), _comparison("!=")

    def wrap(self, raw: Any) -> "Value":
        return Value(self.builder, raw)

    def like(self, other: Any) -> "Value":
        if isinstance(other, Value):
            return other.splat(self.lanes) if self.lanes and not other.lanes else other
        return self.wrap(self.raw.type([other] * self.lanes if self.lanes else other))

    def call(self, name: str, result: Any, *others: "Value") -> "Value":
        """The LLVM intrinsic `name` of this value and `others`."""
        operands = [value.raw for value in (self, *others)]
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = declare(self.builder.module, signature, name)
        return self.wrap(self.builder.call(function, operands))

    def math(self, name: str, *others: Any) -> "Value":
        """An elementwise intrinsic such as "sqrt" or "bswap"."""
        suffix = (f"v{self.lanes}" if self.lanes else "") + self.element.intrinsic_name
        return self.call(f"llvm.{name}.{suffix}", self.raw.type, *map(self.like, others))

    def __abs__(self) -> "Value":
        return self.math("fabs")

    def times_plus(self, factor: Any, addend: Any) -> "Value":
        """self · factor + addend, fused where the CPU can."""
        return self.math("fmuladd", factor, addend)

    def where(self, condition: "Value", otherwise: Any) -> "Value":
        return self.wrap(self.builder.select(condition.raw, self.raw, self.like(otherwise).raw))

    def max(self, other: Any) -> "Value":
        return self.where(self > other, other)

    def min(self, other: Any) -> "Value":
        return self.where(self < other, other)

    def convert(self, instruction: str, element: Any) -> "Value":
        """Each lane through a conversion such as "sitofp" or "trunc"."""
        return self.wrap(getattr(self.builder, instruction)(self.raw, vector(element, self.lanes)))

    def view(self, element: Any, lanes: int = 0) -> "Value":
        return self.wrap(self.builder.bitcast(self.raw, vector(element, lanes)))

    def splat(self, lanes: int) -> "Value":
        return self.join([self]).pick([0] * lanes)

    def pick(self, lanes: Sequence[int], following: Any = 0) -> "Value":
        """A vector of the listed lanes. Those from `self.lanes` on are the `following` one's."""
        mask = vector(I32, len(lanes))(list(lanes))
        return self.wrap(self.builder.shuffle_vector(self.raw, self.like(following).raw, mask))

    def __getitem__(self, lane: int) -> "Value":
        return self.wrap(self.builder.extract_element(self.raw, I32(lane)))

    @staticmethod
    def join(scalars: Sequence["Value"]) -> "Value":
        raw = vector(scalars[0].element, len(scalars))(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            raw = scalar.builder.insert_element(raw, scalar.raw, I32(lane))
        return scalars[0].wrap(raw)

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Combine neighbouring lanes until one is left: (0·1)·(2·3) and so on."""
        value, apart = self, 1
        while apart < self.lanes:
            value = combine(value, value.pick([lane ^ apart for lane in range(self.lanes)]))
            apart *= 2
        return value[0]

    def bits(self) -> "Value":
        """A vector of comparisons as the low bits of an int64."""
        return self.view(ir.IntType(self.lanes)).convert("zext", I64)

    def lowest_bit(self) -> "Value":
        """The position of the lowest set bit of an int64 that is not 0."""
        return self.call("llvm.cttz.i64", I64, self.wrap(ir.IntType(1)(1)))

    def pointer(self, element: Any) -> "Pointer":
        return Pointer(self.builder, self.builder.inttoptr(self.raw, element.as_pointer()), element)


class Pointer:
    """Memory that need not be aligned. Offsets count elements."""

    def __init__(self, builder: Any, raw: Any, element: Any) -> None:
        self.builder, self.raw, self.element = builder, raw, element

    def __add__(self, offset: Value | int) -> "Pointer":
        index = offset.raw if isinstance(offset, Value) else I64(offset)
        return Pointer(self.builder, self.builder.gep(self.raw, [index]), self.element)

    def to(self, element: Any) -> "Pointer":
        return Pointer(self.builder, self.builder.bitcast(self.raw, element.as_pointer()), element)

    def load(self, lanes: int = 0) -> Value:
        address = self.to(vector(self.element, lanes)).raw
        return Value(self.builder, self.builder.load(address, align=1))

    def store(self, value: Value) -> None:
        # LLVM would turn a choice between new and old values into a masked store, which takes AMD's
        # AVX2 cores dozens of cycles. The fence hides the choice, and is no instruction.
        if value.lanes and value.is_real and isinstance(value.raw, ir.SelectInstr):
            value = value.math("arithmetic.fence")
        self.builder.store(value.raw, self.to(value.raw.type).raw, align=1)

    def load_all(self, vectors: int, lanes: int) -> list[Value]:
        return [(self + v * lanes).load(lanes) for v in range(vectors)]

    def store_all(self, vectors: Sequence[Value]) -> None:
        for v, value in enumerate(vectors):
            (self + v * value.lanes).store(value)

    def prefetch(self) -> None:
        address = self.to(I8).raw
        signature = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        hint = declare(self.builder.module, signature, "llvm.prefetch.p0")
        self.builder.call(hint, [address, I32(0), I32(3), I32(1)])  # read, keep, data


class Variable:
    """A value that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = _stack_slot(initial.builder, initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.raw, self._slot)


class Code:
    """Constants and control flow."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def constant(self, number: float, element: Any = I64, lanes: int = 0) -> Value:
        return Value(self.builder, vector(element, lanes)([number] * lanes if lanes else number))

    def array(self, element: Any, size: int) -> Pointer:
        """Room on the stack, aligned for any vector."""
        slot = _stack_slot(self.builder, element, size)
        slot.align = 64
        return Pointer(self.builder, slot, element)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.raw)

    def either(self, condition: Value) -> Any:
        """A context that gives two more: for when `condition` holds, and for when it does not."""
        return self.builder.if_else(condition.raw)

    def lane_numbers(self, lanes: int) -> Value:
        return Value(self.builder, vector(I64, lanes)(list(range(lanes))))

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop. Unrolling is off: it spills registers and slows compiling."""
        builder = self.builder
        test, body, end = (builder.append_basic_block(name) for name in ("test", "body", "end"))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition().raw, body, end)
        builder.position_at_end(body)
        yield
        builder.branch(test).set_metadata("llvm.loop", self._rolled())
        builder.position_at_end(end)

    def _rolled(self) -> Any:
        module = self.builder.module
        option = module.add_metadata(["llvm.loop.unroll.disable"])
        node = module.add_metadata([option, f"loop {len(module.metadata)}"])
        node.operands = (node, option)  # LLVM wants a loop's node to name itself first
        return node

    @contextlib.contextmanager
    def loop(
        self, stop: Value, step: Value | int = 1, start: Value | None = None
    ) -> Iterator[Value]:
        index = Variable(start or self.constant(0))
        with self.repeat(lambda: index.value < stop):
            current = index.value
            yield current
            index.value = current + step

    @contextlib.contextmanager
    def each_bit(self, bits: Value) -> Iterator[Value]:
        """A loop over the positions of an int64's set bits, lowest first."""
        left = Variable(bits)
        with self.repeat(lambda: left.value.differs(0)):
            yield left.value.lowest_bit()
            left.value &= left.value - 1
