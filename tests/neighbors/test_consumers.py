"""The drop-ins inside the libraries that take a neighbours estimator."""

import numpy as np
import pytest
from imblearn.over_sampling import ADASYN, SMOTE, BorderlineSMOTE
from imblearn.under_sampling import (
    CondensedNearestNeighbour,
    EditedNearestNeighbours,
    NearMiss,
    OneSidedSelection,
)
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_wine, make_classification
from sklearn.manifold import TSNE, Isomap
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from knn_accel import neighbors as ours

from ..helpers import assert_same
from .test_neighbors import assert_close, both

X, Y = make_classification(150, 6, weights=[0.8], flip_y=0.1, random_state=0)

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning"),
]


@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        ("NearestNeighbors", lambda nn: SMOTE(k_neighbors=nn, random_state=0)),
        ("NearestNeighbors", lambda nn: ADASYN(n_neighbors=nn, random_state=0)),
        ("NearestNeighbors", lambda nn: EditedNearestNeighbours(n_neighbors=nn)),
        ("NearestNeighbors", lambda nn: BorderlineSMOTE(m_neighbors=nn, random_state=0)),
        ("NearestNeighbors", lambda nn: NearMiss(n_neighbors=nn)),
        # These two insist on an instance of scikit-learn's class.
        ("KNeighborsClassifier", lambda nn: OneSidedSelection(n_neighbors=nn, random_state=0)),
        (
            "KNeighborsClassifier",
            lambda nn: CondensedNearestNeighbour(n_neighbors=nn, random_state=0),
        ),
    ],
)
def test_imbalanced_learn_resamples_as_with_scikit_learn(backend, name, sampler):
    mine, other = (sampler(nn).fit_resample(X, Y) for nn in both(name, backend, n_neighbors=6))
    assert len(mine[1]) != len(Y)
    assert_same(mine, other)


def test_isomap_embeds_as_it_does_from_the_rows(backend):
    graph = ours.KNeighborsTransformer(n_neighbors=12, backend=backend)
    pipeline = make_pipeline(graph, Isomap(n_neighbors=12, metric="precomputed"))
    direct = Isomap(n_neighbors=12)
    np.testing.assert_allclose(
        pipeline.fit_transform(X[:120]), direct.fit_transform(X[:120]), atol=1e-8
    )
    np.testing.assert_allclose(pipeline.transform(X[120:]), direct.transform(X[120:]), atol=1e-8)


def test_tsne_embeds_as_with_scikit_learn_s_transformer(backend):
    tsne = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0)
    with threadpool_limits(1):  # its OpenMP threads spin for seconds on a busy machine
        mine, other = (
            make_pipeline(graph, tsne).fit_transform(X[:60])
            for graph in both("KNeighborsTransformer", backend, n_neighbors=16)
        )
    np.testing.assert_allclose(mine, other, atol=1e-4)


def test_dbscan_sees_duplicates_as_neighbours(backend):
    rows = np.repeat([[0.0], [5], [9]], [4, 4, 1], axis=0)
    graph = ours.KNeighborsTransformer(n_neighbors=4, backend=backend)
    pipeline = make_pipeline(graph, DBSCAN(min_samples=4, metric="precomputed"))
    assert pipeline.fit_predict(rows).tolist() == [0] * 4 + [1] * 4 + [-1]


def test_a_grid_search_over_covered_and_other_metrics_scores_as_scikit_learn_does():
    grid = {"n_neighbors": [1, 6], "metric": ["euclidean", "canberra"]}
    mine, other = (
        GridSearchCV(model, grid, cv=3).fit(*load_wine(return_X_y=True)).cv_results_
        for model in both("KNeighborsClassifier")
    )
    assert_same([mine["mean_test_score"]], [other["mean_test_score"]])


@pytest.mark.parametrize("include_self", [False, True])
def test_scikit_learn_s_graph_function_takes_a_fitted_drop_in(include_self):
    mine, other = (
        theirs.kneighbors_graph(model.fit(X), 3, include_self=include_self)
        for model in both("NearestNeighbors")
    )
    assert_close(mine, other)
