"""The launchers of survey.cu, which make a device array into a `DeviceTable` for a metric."""

import numpy as np

from knn_accel.arrays import Array
from knn_accel.metrics import PARTIAL_SUMS, Metric

from .gpu import Gpu
from .programs import metric_program
from .records import DeviceTable, table_of


def query_table(gpu: Gpu, queries: Array, metric: Metric, *, shuffled: bool = False) -> DeviceTable:
    table = table_of(queries, shuffled=shuffled)
    if not metric.unit_rows:
        return table
    units, threads = gpu.xp.empty((table.points, 2), np.float64), table.points * PARTIAL_SUMS
    gpu.launch_threads(metric_program(metric), "measure_units", threads, table, units)
    return table._replace(units=units)


def row_table(gpu: Gpu, rows: Array, metric: Metric) -> DeviceTable:
    """This waits for the card."""
    xp, program, threads = gpu.xp, metric_program(metric), len(rows) * PARTIAL_SUMS
    table, findings = query_table(gpu, rows, metric, shuffled=True), xp.zeros(3, np.uint32)
    hashes, repeats = xp.empty(len(rows), np.int64), xp.empty(len(rows), np.uint32)
    gpu.launch_threads(program, "hash_rows", threads, table, hashes, findings)
    order = xp.argsort(hashes, kind="stable")
    gpu.launch_threads(program, "count_repeats", threads, table, hashes, order, repeats, findings)
    fractions, copies, collisions = xp.asnumpy(findings)
    return table._replace(
        repeats=repeats if copies and not collisions else None, whole=int(not fractions)
    )
