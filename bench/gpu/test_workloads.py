"""The GPU workloads under pytest-benchmark. Without a device they are skipped."""

import pytest

from knn_accel import available_backends

from .workloads import TOOLS, WORKLOADS, tables, wrong_queries


@pytest.mark.parametrize("name", TOOLS)
@pytest.mark.parametrize("group", WORKLOADS)
def test_search(benchmark, group, name):
    if "cuda" not in available_backends():
        pytest.skip("needs a GPU")
    ours = name.startswith("knn_accel")
    if not ours and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    if name.startswith("FlashLib"):
        pytest.importorskip("flashlib")
    workload = WORKLOADS[group]
    tool, (rows, queries) = TOOLS[name](workload), tables(workload)
    tool.fit(tool.place(rows))
    queries = queries[:: tool.stride]
    queries = queries if workload.on_host else tool.place(queries)

    def search():
        indices = tool.search(queries)
        tool.wait()
        return indices

    benchmark.group = f"gpu {group}"
    indices = benchmark.pedantic(search, rounds=3, warmup_rounds=1)
    wrong, _ = wrong_queries(workload, tool.fetch(indices), tool.stride)
    benchmark.extra_info["wrong queries"] = wrong
    assert not (ours and wrong)
