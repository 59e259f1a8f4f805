"""Moving tables to the card without losing a bit or pinning much host memory."""

from collections.abc import Iterator

import numpy as np

from knn_accel.arrays import Array, Namespace, spans

from ..download import pinned

# Large enough to run the bus at full speed. CuPy's own upload would pin the whole table.
STAGING_BYTES = 2**24
# Up to here, a plain copy takes less time than setting up a second stream.
SMALL_BYTES = 2**16


def device_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which a card holds these values: native, and no wider than the formula's."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def arriving(
    xp: Namespace, table: Array, size: int, *, blocking: bool = False
) -> tuple[Array, Iterator[slice]]:
    """`table` on the device, and its spans of `size` rows, each usable once it has been yielded.

    A host table is copied on a stream of its own, so a span travels while the current stream
    works on the span before. Unless `blocking`, only the current stream may use it.
    """
    if not isinstance(table, np.ndarray):
        return table, spans(len(table), size)
    dtype = device_dtype(table.dtype)
    if table.nbytes <= SMALL_BYTES:
        target = xp.asarray(np.ascontiguousarray(table, dtype), blocking=blocking)
        return target, spans(len(table), size)
    target = xp.empty(table.shape, dtype)
    return target, _copy(xp, table, target, size)


def _copy(xp: Namespace, table: Array, target: Array, size: int) -> Iterator[slice]:
    row_bytes = target.nbytes // len(table)
    shape = (max(1, min(len(table), size, STAGING_BYTES // row_bytes)), *table.shape[1:])
    # One buffer is filled while the other is read. Each has the event of its last copy.
    buffers = [(pinned(xp, shape, target.dtype), None) for _ in range(2)]
    working, copying = xp.cuda.get_current_stream(), xp.cuda.Stream(non_blocking=True)
    copying.wait_event(working.record())  # queued work may still use the memory of `target`
    try:
        for span in spans(len(table), size):
            for piece in spans(span.stop, shape[0], span.start):
                buffer, last_copy = buffers.pop(0)
                if last_copy is not None:
                    last_copy.synchronize()
                staged = buffer[: piece.stop - piece.start]
                staged[...] = table[piece]
                target[piece].set(staged, stream=copying)  # type: ignore[attr-defined]
                buffers.append((buffer, copying.record()))
            working.wait_event(buffers[-1][1])
            yield span
    finally:
        copying.record().synchronize()  # the buffers are about to return to CuPy's pool


def upload(xp: Namespace, table: Array, *, blocking: bool = True) -> Array:
    """`table` on the device, copied only if it is on the host."""
    target, parts = arriving(xp, table, max(1, len(table)), blocking=blocking)
    for _ in parts:
        pass
    return target


def upload_widened(xp: Namespace, table: Array) -> Array:
    """`table` on the device, in a dtype that CuPy converts to float64 exactly.

    Its cast from float32 flushes subnormals to zero, so those are rebuilt from their bits.
    """
    values = upload(xp, table)
    if values.dtype != np.float32:
        return values
    bits = values.view(np.int32)
    tiny = (bits & 0x007FFFFF).astype(np.float64)
    tiny *= xp.where(bits < 0, -(2.0**-149), 2.0**-149)
    return xp.where((bits & 0x7F800000) == 0, tiny, values.astype(np.float64))
