"""What `KNN.sweep` returns: scores to look up, print, tabulate and plot."""

from typing import Any

import numpy as np

from .arrays import Array
from .errors import import_optional
from .storage.migrate import newest_sweep_state

# Beyond this many values of k, markers would merge into a thick line.
MOST_MARKERS = 60
# Values of k that span more than this ratio, with gaps, read better on a logarithmic axis.
LOG_AXIS_RATIO = 100
LINE_STYLES = ("-", "--", ":", "-.")


class SweepResult:
    """A score, by default accuracy, for each k and weighting. It prints as a table.

    Attributes
    ----------
    scores : dict
        ``scores[k, weights]`` is the score, for the first value of `top`.
    top_scores : dict
        ``top_scores[n][k, weights]`` is the top-n accuracy, for each n in `top`.
    best_params : dict
        The `k` and `weights` of the highest of `scores`, ready for `set_params`. A tie goes to the
        smallest k, then to the weighting given first.
    best_score : float
    """

    def __init__(
        self,
        ks: tuple[int, ...],
        rules: tuple[Any, ...],
        tops: tuple[int, ...],
        table: Array,
        scoring: str | None = None,
    ) -> None:
        self._ks, self._rules, self._scoring = ks, rules, scoring
        self.top_scores: dict[int, dict[tuple[int, Any], float]] = {
            top: {
                (k, rule): float(table[r, i, t])
                for i, k in enumerate(ks)
                for r, rule in enumerate(rules)
            }
            for t, top in enumerate(tops)
        }
        self.scores = self.top_scores[tops[0]]
        (k, rule), self.best_score = max(
            self.scores.items(), key=lambda item: -np.inf if np.isnan(item[1]) else item[1]
        )
        self.best_params: dict[str, Any] = {"k": k, "weights": rule}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(newest_sweep_state(state))

    def _names(self) -> dict[Any, str]:
        """A distinct name for each weighting, even among lambdas."""
        names = [
            rule if isinstance(rule, str) else getattr(rule, "__name__", type(rule).__name__)
            for rule in self._rules
        ]
        return {
            rule: f"{name} #{names[: i + 1].count(name)}" if names.count(name) > 1 else name
            for i, (rule, name) in enumerate(zip(self._rules, names, strict=True))
        }

    def _measure(self) -> str:
        if self._scoring:
            return self._scoring
        tops = list(self.top_scores)
        return f"Top-{tops[0]} accuracy" if len(tops) == 1 and tops[0] > 1 else "Accuracy"

    def _curves(self) -> dict[str, list[float]]:
        """The scores along k under each heading: weightings within values of `top`."""
        several, names = len(self.top_scores) > 1, self._names()
        return {
            f"{name} top-{top}" if several else name: [scores[k, rule] for k in self._ks]
            for top, scores in self.top_scores.items()
            for rule, name in names.items()
        }

    def __repr__(self) -> str:
        columns = [["k", *map(str, self._ks)]]
        columns += [[name, *(f"{s:.4f}" for s in curve)] for name, curve in self._curves().items()]
        widths = [max(map(len, column)) for column in columns]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in zip(*columns, strict=True)]
        k, rule = self.best_params["k"], self.best_params["weights"]
        by = f" top-{next(iter(self.top_scores))}" if len(self.top_scores) > 1 else ""
        best = f"Best{by}: {self.best_score:.4f} at k={k}, weights={self._names()[rule]}"
        return "\n".join([self._measure(), *lines, best])

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each score, and columns k, weights, top and score."""
        names = self._names()
        records = [
            (k, names[rule], top, score)
            for top, scores in self.top_scores.items()
            for (k, rule), score in scores.items()
        ]
        pandas = import_optional("pandas", "pip install pandas")
        return pandas.DataFrame(records, columns=["k", "weights", "top", "score"])

    def plot(self, ax: Any = None) -> Any:
        """Draw score against k on the matplotlib axes `ax`, or on new ones, and return them."""
        remedy = "pip install 'knn_accel[plot]'"
        if ax is None:
            ax = import_optional("matplotlib.pyplot", remedy).subplots(layout="constrained")[1]
        curves = self._curves()
        lines: list[Any] = []
        for i, (name, curve) in enumerate(curves.items()):
            top, rule = divmod(i, len(self._rules))
            lines += ax.plot(
                self._ks,
                curve,
                label=name,
                color=lines[rule].get_color() if top else None,
                linestyle=LINE_STYLES[top % len(LINE_STYLES)],
                marker="." if len(self._ks) <= MOST_MARKERS else None,
            )
        # Matplotlib drops a label that starts with "_", and reads "$" as mathematics.
        legend = ax.legend(lines, ["-"] * len(lines))
        for text, name in zip(legend.get_texts(), curves, strict=True):
            text.set(text=name, parse_math=False)
        ax.set_xlabel("k")
        ax.set_ylabel(self._measure(), parse_math=False)
        if self._ks[-1] > LOG_AXIS_RATIO * self._ks[0] and np.ptp(np.diff(self._ks, prepend=0)):
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
        else:
            ticker = import_optional("matplotlib.ticker", remedy)
            whole = ticker.MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
            ax.xaxis.set_major_locator(whole)
        ax.grid(alpha=0.3)
        return ax
