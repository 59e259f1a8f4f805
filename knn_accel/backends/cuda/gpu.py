"""One card, as CuPy presents it: opening it, its memory, and launching kernels on it."""

from typing import Any

from knn_accel.errors import cuda_unavailable, import_cupy

from .programs import OPTIONS, Program
from .records import by_value
from .uploads import Uploads

# cudaError_t values.
INSUFFICIENT_DRIVER = 35
NO_DEVICE = 100
# CUDA 13 compiles for nothing older than Turing.
CUDA_13, OLDEST_CUDA_13_ARCHITECTURE = 13_000, 75
# A kernel must ask before it may use more shared memory than this.
DEFAULT_SHARED_BYTES = 48 * 1024
# For kernels whose threads do not cooperate beyond a warp.
PLAIN_THREADS = 128


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _count_devices(runtime: Any) -> int:
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == NO_DEVICE:
            return 0
        if error.status != INSUFFICIENT_DRIVER:
            reason = (
                f"CUDA did not start ({first_line(error)}). Check `nvidia-smi`. A process forked "
                "after CUDA was used cannot use it: start workers with 'spawn'."
            )
        elif version := runtime.driverGetVersion():
            reason = (
                f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, which "
                "is too old for this CuPy. Update the driver, or install the CuPy that matches it."
            )
        else:
            reason = "no NVIDIA driver was found. Install one, or run the container with --gpus."
        raise cuda_unavailable(reason) from None


class Gpu:
    """Device number `index`. Launches and allocations need it to be current: see `current`."""

    def __init__(self, index: int) -> None:
        self.xp, self.index = import_cupy(), index
        runtime = self.xp.cuda.runtime
        count = _count_devices(runtime)
        if not count:
            raise cuda_unavailable(
                "no GPU is visible. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
            )
        if index >= count:
            raise cuda_unavailable(
                f"there is no device {index}. Choose cuda:0 to cuda:{count - 1}."
            )
        properties = runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.architecture: int = 10 * properties["major"] + properties["minor"]
        is_old = self.architecture < OLDEST_CUDA_13_ARCHITECTURE
        if is_old and runtime.runtimeGetVersion() >= CUDA_13:
            raise cuda_unavailable(
                f"CUDA 13 cannot compile for {self.name} (sm_{self.architecture}). Run `pip "
                'uninstall cupy-cuda13x`, and then `pip install "knn_accel[cuda12]"`.'
            )
        self.processors: int = properties["multiProcessorCount"]
        self.resident = Uploads(self.xp).get
        """The card's copy of a host array that never changes."""
        self._modules: dict[Program, Any] = {}
        self._kernels: dict[tuple[Program, str], Any] = {}

    def current(self) -> Any:
        """A context in which this is CuPy's current device."""
        return self.xp.cuda.Device(self.index)

    def free_memory(self) -> int:
        with self.current():
            free, _ = self.xp.cuda.runtime.memGetInfo()
            return int(free + self.xp.get_default_memory_pool().free_bytes())

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def _kernel(self, program: Program, name: str, most_shared_bytes: int) -> Any:
        if (program, name) not in self._kernels:
            if program not in self._modules:
                self._modules[program] = self.xp.RawModule(code=program.source(), options=OPTIONS)
            kernel = self._modules[program].get_function(name)
            if most_shared_bytes > DEFAULT_SHARED_BYTES:
                kernel.max_dynamic_shared_size_bytes = most_shared_bytes
            self._kernels[program, name] = kernel
        return self._kernels[program, name]

    def launch(
        self,
        program: Program,
        name: str,
        grid: tuple[int, ...],
        threads: int,
        *arguments: Any,
        shared_bytes: int = 0,
    ) -> None:
        """Queue a kernel on the current stream. Above 48 kB, its `shared_bytes` must not vary."""
        values = tuple(by_value(each) if isinstance(each, tuple) else each for each in arguments)
        self._kernel(program, name, shared_bytes)(grid, (threads,), values, shared_mem=shared_bytes)

    def launch_threads(self, program: Program, name: str, threads: int, *arguments: Any) -> None:
        """Queue a kernel on at least this many threads."""
        self.launch(program, name, (-(-threads // PLAIN_THREADS),), PLAIN_THREADS, *arguments)
