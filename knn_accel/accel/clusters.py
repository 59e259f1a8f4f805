"""The answers to scikit-learn's clusterers. They are called as those in `searches` are."""

import sys
import types
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from ..core.request import Request
from ..index.index import Index
from ..inputs.any_rows import read_rows
from ..metrics import Metric
from ..reductions.spanning_tree import spanning_tree
from ..trees.choice import Declined
from . import gain
from .borrowed import Borrowed, require_large, settings_for
from .searches import Answer, Callee
from .session import Session


def _index_if_worthwhile(X: Any, metric: Metric | None, pair_cost: float) -> Index:
    """`pair_cost` is what a pair of rows costs scikit-learn, beside its features."""
    if metric is None:
        raise Declined("a metric that we lack")
    require_large(X, X, pair_cost=pair_cost)
    fitted = Borrowed(read_rows(X, allow_empty=False), metric, (None, None))
    fitted.require_silence(fitted.rows)
    job = fitted.job(Request(fitted.rows, gain.CLUSTER_NEIGHBOURS))
    theirs, mine = gain.clusterings(job, pair_cost)
    gain.require_gain(theirs, mine)
    gain.WARMTH.require_repaid((metric, fitted.rows.dtype, fitted.rows.dtype), theirs, mine)
    return fitted.indexed()


def dbscan(
    session: Session, original: Callee, self: Any, X: Any, y: Any = None, sample_weight: Any = None
) -> Answer:
    from ..cluster.base import covered_metric  # which imports scikit-learn's clusterers
    from ..cluster.dbscan import fit_dbscan

    self._validate_params()
    table = check_array(X, accept_sparse="csr")
    index = _index_if_worthwhile(table, covered_metric(self, table, self.p), gain.THEIR_PAIR)
    settings = settings_for(session, self.n_jobs)
    fit_dbscan(self, index, sample_weight, settings)
    validate_data(self, X, skip_check_array=True)
    if len(self.core_sample_indices_):
        self.components_ = table[self.core_sample_indices_]
    return index.backend_name(settings), self


def single_linkage(session: Session, original: Callee, X: Any, **options: Any) -> Answer:
    """What `HDBSCAN.fit` gets from the functions that find its tree."""
    from ..cluster.base import covered_metric
    from ..cluster.hdbscan import outward_ranks

    if options.pop("alpha") != 1:
        raise Declined("an alpha other than 1")
    min_samples, metric, n_jobs = map(options.pop, ("min_samples", "metric", "n_jobs"))
    of_metric = {name: options[name] for name in options.keys() - {"algo", "leaf_size", "copy"}}
    parameters = types.SimpleNamespace(metric=metric, metric_params=of_metric, algorithm="auto")
    index = _index_if_worthwhile(X, covered_metric(parameters, X), gain.THEIR_SPANNED_PAIR)
    settings, module = settings_for(session, n_jobs), sys.modules[original.__module__]
    weights, pairs = spanning_tree(index, min_samples, settings)
    pairs = np.take_along_axis(pairs, outward_ranks(pairs)[pairs].argsort(axis=1), axis=1)
    edges = np.rec.fromarrays([*pairs.T, weights], dtype=module.MST_edge_dtype)
    return index.backend_name(settings), module.make_single_linkage(edges)
