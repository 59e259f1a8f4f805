"""How a search is run. None of this affects its result."""

from typing import Any, NamedTuple

from ..inputs.parameters import parse_memory_limit, thread_count
from .memory import too_small


class Settings(NamedTuple):
    backend: str = "auto"
    n_jobs: int | None = None
    memory_limit: int | None = None
    progress: bool = False

    @classmethod
    def of(cls, estimator: Any) -> "Settings":
        """An estimator's parameters of these names, checked."""
        if estimator.n_jobs is not None:
            thread_count(estimator.n_jobs)  # refuses a bad one
        memory_limit = parse_memory_limit(estimator.memory_limit)
        return cls(estimator.backend, estimator.n_jobs, memory_limit, bool(estimator.progress))

    @property
    def threads(self) -> int:
        return thread_count(self.n_jobs)

    def setting_aside(self, size: int) -> "Settings":
        """For searches, while their caller holds so many bytes of the memory limit."""
        if self.memory_limit is None:
            return self
        if self.memory_limit < size + LEAST_SEARCH_BYTES:
            raise too_small(self.memory_limit, size + LEAST_SEARCH_BYTES)
        return self._replace(memory_limit=self.memory_limit - size)


# Enough for any backend to search rows of ordinary width.
LEAST_SEARCH_BYTES = 2**23
DEFAULT_SETTINGS = Settings()


class Progress:
    """A progress bar that counts queries, or another `unit`."""

    def __init__(self, queries: int, unit: str = "query") -> None:
        from tqdm.auto import tqdm  # which takes a while, and most scripts never need

        self._bar = tqdm(total=queries, unit=unit, unit_scale=True)

    def advance(self, queries: int) -> None:
        self._bar.update(min(queries, self._bar.total - self._bar.n))

    def reach(self, queries: int) -> None:
        self._bar.update(max(0, queries - self._bar.n))

    def close(self) -> None:
        self._bar.close()
