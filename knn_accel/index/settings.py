"""How a search is run. None of this affects its result."""

from typing import Any, NamedTuple

from ..inputs.parameters import parse_memory_limit, thread_count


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


DEFAULT_SETTINGS = Settings()


class Progress:
    """A progress bar that counts queries."""

    def __init__(self, queries: int) -> None:
        from tqdm.auto import tqdm  # which takes a while, and most scripts never need

        self._bar = tqdm(total=queries, unit="query", unit_scale=True)

    def advance(self, queries: int) -> None:
        self._bar.update(min(queries, self._bar.total - self._bar.n))

    def reach(self, queries: int) -> None:
        self._bar.update(max(0, queries - self._bar.n))

    def close(self) -> None:
        self._bar.close()
