"""The cuda backend: two paths on CuPy that give the same bits.

The *portable* path is the numpy backend's code on CuPy arrays. The *fused* path (`fused`) runs the
kernels in `kernels/`: a screen lists each query's candidates without storing a distance matrix
(`screens`), and a second kernel rechecks and sorts them. It is used once it has passed a self-test
on the card (`selftest`). `resident` chooses the path, and `searcher` fits it into device memory.
"""

import threading
import warnings
from collections.abc import Sequence
from typing import Any

from knn_accel.arrays import Array, Namespace
from knn_accel.core.devices import device_of, to_host
from knn_accel.core.lists import Lists
from knn_accel.core.numbering import Numbering
from knn_accel.core.rows import Rows
from knn_accel.errors import INSTALL_CUPY, cuda_unavailable
from knn_accel.metrics import Metric, resolve_metric

from ..host import HostBackend
from ..portable.means import running_means
from ..portable.placings import placings
from ..portable.vote import elect, tally
from ..protocol import Ballots, Searcher
from . import device_lists, reductions, searcher, selftest
from .gpu import Gpu, first_line
from .programs import TensorTile, tile_for
from .transfer import upload

# The first with fp16 mma.m16n8k8.
OLDEST_FUSED_ARCHITECTURE = 75


class CudaBackend:
    def __init__(self, device: int = 0) -> None:
        self.gpu = Gpu(device)
        self.xp: Namespace = self.gpu.xp
        self.device: int | None = device
        self.name = f"cuda:{device}" if device else "cuda"
        self.tile: TensorTile = tile_for(self.gpu.architecture)
        self.portable_because: str | None = None
        """Why the fused path is not in use, if it is not."""
        self._tested: set[Metric] = set()
        self._testing = threading.Lock()
        if self.gpu.architecture < OLDEST_FUSED_ARCHITECTURE:
            self.portable_because = f"the fused path needs sm_{OLDEST_FUSED_ARCHITECTURE}"
        self._check_libraries()

    def _check_libraries(self) -> None:
        """CuPy loads its compiler and cuBLAS on first use, and may find neither."""
        try:
            with self.current():
                ones = self.xp.full((2, 2), 1.0)
                self.xp.asnumpy(ones @ ones + ones)
        except MemoryError:
            raise cuda_unavailable("the GPU has no free memory. See `nvidia-smi`.") from None
        except Exception as error:
            reason = f"CuPy cannot compute on {self.gpu.name} ({first_line(error)}). {INSTALL_CUPY}"
            raise cuda_unavailable(reason) from None

    def _fused(self, metric: Metric) -> bool:
        """Whether to use the fused path. A metric's kernels are tested when first asked for."""
        with self._testing:
            if self.portable_because is None and metric not in self._tested:
                try:
                    selftest.check_reductions(self.gpu)
                    selftest.check_search(self.gpu, metric, self.tile)
                except MemoryError:  # says nothing about the kernels
                    raise
                except Exception as error:
                    self.portable_because = f"the fused path failed: {first_line(error)}"
                    warnings.warn(
                        f"On {self.gpu.name}, {self.portable_because}. Using the portable path, "
                        "which gives the same results more slowly.",
                        RuntimeWarning,
                        stacklevel=2,
                    )
                self._tested.add(metric)
            return self.portable_because is None

    def describe(self) -> str:
        with self.current():
            fused = self._fused(resolve_metric("euclidean", 2))
        path = (
            "fused path (self-test passed)" if fused else f"portable path ({self.portable_because})"
        )
        return f"{self.gpu.name} (sm_{self.gpu.architecture}), {path}"

    def current(self) -> Any:
        return self.gpu.current()

    def to_device(self, array: Array) -> Array:
        with self.current():
            return upload(self.xp, array)

    def resident(self, array: Array) -> Array:
        with self.current():
            return self.gpu.resident(array)

    def to_host(self, array: Array) -> Array:
        return to_host(array)

    def free_memory(self) -> int:
        return self.gpu.free_memory()

    def least_memory(self, features: int, k: int) -> int:
        return searcher.least_memory(features, k)

    def prepare(self, rows: Rows, metric: Metric, memory: int, threads: int) -> Searcher:
        tile = self.tile if self._fused(metric) else None
        return searcher.CudaSearcher(self.gpu, self.gpu.index, metric, tile, rows, memory, self)

    @property
    def _has_kernels(self) -> bool:
        return bool(self._tested) and self.portable_because is None

    def _holds(self, lists: Lists) -> bool:
        return self._has_kernels and device_of(lists.indices) is not None

    def renumbered(self, lists: Lists, numbering: Numbering) -> Lists:
        if self._holds(lists):
            device_lists.renumber(self.gpu, lists, numbering.indices)
            return lists
        return HostBackend().renumbered(lists.on_host(), numbering)

    def merged(self, first: Lists, second: Lists) -> Lists:
        if self._holds(first) and self._holds(second):
            return device_lists.merged(self.gpu, first, second)
        if first.counts is not None and first.is_listed and second.is_listed:
            for one, other in ((first, second), (second, first)):
                if not len(other.indices):
                    return one
        return first.on_host().merged(second.on_host())

    def vote(self, ballots: Ballots) -> Array:
        return reductions.vote(self.gpu, ballots) if self._has_kernels else tally(self.xp, ballots)

    def elect(self, ballots: Ballots) -> Array:
        return reductions.elect(self.gpu, ballots) if self._has_kernels else elect(self.xp, ballots)

    def placings(
        self, ballots: Ballots, truth: Array, ks: Sequence[int], tops: Sequence[int]
    ) -> Array:
        if self._has_kernels:
            return reductions.placings(self.gpu, ballots, truth, ks, tops)
        return placings(self.xp, ballots, truth, ks, tops)

    def means(
        self, indices: Array, targets: Array, weights: Array | None, ks: tuple[int, ...]
    ) -> Array:
        if self._has_kernels:
            return reductions.means(self.gpu, indices, targets, weights, ks)
        return running_means(self.xp, indices, targets, weights, ks)
