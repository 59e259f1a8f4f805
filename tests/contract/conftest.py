import pytest
from scipy import sparse

from knn_accel import KNN, estimator
from knn_accel.core.sparse_rows import SparseRows, takes_sparse_rows

from ..conftest import CPU_BACKENDS

# Modules whose rows are sparse already, or have holes, which sparse rows cannot.
OF_ONE_FORM = {"test_sparse", "test_missing", "test_imputing"}


@pytest.fixture(autouse=True)
def sparse_input(request, monkeypatch):
    """With `--sparse`, all rows and queries reach the models as CSR arrays."""
    if not request.config.getoption("--sparse", default=False):
        return
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if parameters.get("backend") not in CPU_BACKENDS or request.path.stem in OF_ONE_FORM:
        pytest.skip("sparse input would add nothing here")
    if "numba-few rows" in request.node.name:
        pytest.skip("it asserts that a method for dense rows ran")
    read_rows, check, get_rows = estimator.read_rows, SparseRows.check, KNN.get_rows

    def read_as_sparse(X, allow_empty):
        table = read_rows(X, allow_empty=allow_empty).to_array()
        if table.dtype == "float16" or not table.dtype.isnative:  # which SciPy lacks
            table = table.astype(float)
        return read_rows(sparse.csr_array(table) if table.size else X, allow_empty=allow_empty)

    def check_or_skip(rows, metric, *arguments, **keywords):
        if not takes_sparse_rows(metric):
            pytest.skip("a metric for dense rows")
        return check(rows, metric, *arguments, **keywords)

    monkeypatch.setattr(estimator, "read_rows", read_as_sparse)
    monkeypatch.setattr("knn_accel.knn.model.read_rows", read_as_sparse)
    monkeypatch.setattr(SparseRows, "check", check_or_skip)
    monkeypatch.setattr(KNN, "get_rows", lambda *arguments: get_rows(*arguments).toarray())
