"""The contract, written out slowly and with no code from the package."""

import numpy as np
from scipy.spatial.distance import cdist


def ordered_sum(terms):
    """Sum over the last axis in the contract's order."""
    s = [np.zeros(terms.shape[:-1]) for _ in range(8)]
    for j in range(terms.shape[-1]):
        s[j % 8] = s[j % 8] + terms[..., j]
    return ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]))


def unit(rows):
    # Scaling by a power of two changes no bit of the result, but keeps the squares in range.
    rows = np.ldexp(rows, -np.frexp(abs(rows).max(axis=-1, keepdims=True))[1])
    norms = np.sqrt(ordered_sum(rows * rows))[..., None]
    return rows / np.where(norms == 0, 1, norms)


def whole_power(values, p):
    if p == 1:
        return values
    half = whole_power(values, p // 2)
    return half * half * values if p % 2 else half * half


def angle(q, x):
    """The haversine of the angle, and that of its supplement, give it without cancellation."""
    across, gap = np.cos(q[..., 0]) * np.cos(x[..., 0]), (q[..., 1] - x[..., 1]) / 2
    near = np.sin((q[..., 0] - x[..., 0]) / 2) ** 2 + across * np.sin(gap) ** 2
    far = np.sin((q[..., 0] + x[..., 0]) / 2) ** 2 + across * np.cos(gap) ** 2
    return 2 * np.arctan2(np.sqrt(np.maximum(near, 0)), np.sqrt(np.maximum(far, 0)))


def rdists(queries, rows, metric="euclidean", p=2):
    """The distance before any root, between arrays that broadcast over all but the last axis."""
    q, x = np.asarray(queries, np.float64), np.asarray(rows, np.float64)
    if metric.startswith("bit_"):
        q, x = (np.unpackbits(side.astype(np.uint8), axis=-1) for side in (q, x))
    if metric.endswith("hamming"):
        return (q != x).sum(axis=-1) / (1 if metric == "bit_hamming" else q.shape[-1])
    if metric.endswith("jaccard"):
        either = ((q != 0) | (x != 0)).sum(axis=-1)
        return ((q != 0) != (x != 0)).sum(axis=-1) / np.maximum(either, 1)
    if metric == "haversine":
        return angle(q.astype(np.longdouble), x.astype(np.longdouble)).astype(np.float64)
    if metric == "nan_euclidean":
        shared = ~(np.isnan(q) | np.isnan(x))
        total, count = ordered_sum(np.where(shared, np.square(q - x), 0)), shared.sum(axis=-1)
        return np.where(count > 0, total * (shared.shape[-1] / np.maximum(count, 1)), np.inf)
    if metric == "inner_product":
        return 0.0 - ordered_sum(q * x)
    if metric == "cosine":
        halved = np.minimum(2, ordered_sum(np.square(unit(q) - unit(x))) / 2)
        return np.where(((unit(q) != 0) & (unit(x) != 0)).any(axis=-1), halved, 1.0)
    p, gaps = exponent(metric, p), abs(q - x)
    if p == np.inf:
        return gaps.max(axis=-1)
    return ordered_sum(whole_power(gaps, int(p)) if p == int(p) else gaps**p)


def exponent(metric, p):
    return {"euclidean": 2, "nan_euclidean": 2, "minkowski": p, "chebyshev": np.inf}.get(metric, 1)


def root(values, metric, p):
    p = exponent(metric, p)
    return values if p in (1, np.inf) else np.sqrt(values) if p == 2 else values ** (1 / p)


def kneighbors(rows, queries, k, metric="euclidean", p=2):
    """Distances and indices. `queries=None` leaves each row out of its own search."""
    rows = np.asarray(rows, np.float64)
    table = rows if queries is None else np.asarray(queries, np.float64)
    step = max(1, 2**21 // rows.size)
    found, order = [], []
    for start in range(0, len(table), step):
        block = rdists(table[start : start + step, None], rows, metric, p)
        if queries is None:
            block[np.arange(len(block)), start + np.arange(len(block))] = np.nan  # sorts last
        order.append(np.argsort(block, axis=1, kind="stable")[:, :k])
        found.append(np.take_along_axis(block, order[-1], axis=1))
    return root(np.vstack(found), metric, p), np.vstack(order)


def kneighbors_of_many(rows, queries, k, metric="euclidean", p=2):
    """`kneighbors` for large, well-scaled tables: SciPy first discards the rows clearly too far."""
    name = {"manhattan": "cityblock"}.get(metric, metric)
    options = {"p": p} if metric == "minkowski" else {}
    slabs = (rows[start : start + 512] for start in range(0, len(rows), 512))
    rough = np.hstack([cdist(queries, slab, name, **options) for slab in slabs])
    distances, indices = [], []
    for query, line in zip(queries, rough, strict=True):
        near = np.flatnonzero(line <= np.partition(line, k - 1)[k - 1] * (1 + 1e-9) + 1e-12)
        found, order = kneighbors(rows[near], query[None], k, metric, p)
        distances.append(found[0])
        indices.append(near[order[0]])
    return np.array(distances), np.array(indices)


def tallies(distances, indices, labels, weights="uniform", temperature=0.07):
    """The sorted classes, each query's votes for each, and its total, all in neighbour order."""
    classes = sorted(set(labels.tolist()))
    votes, totals = np.zeros((len(indices), len(classes))), np.zeros((len(indices), 1))
    for i, (line, neighbours) in enumerate(zip(distances, indices, strict=True)):
        for distance, neighbour in zip(line, neighbours, strict=True):
            if line[0] == np.inf:
                weight = 1.0
            elif weights == "softmax":
                weight = np.exp((line[0] - distance) / temperature)
            elif weights == "distance":
                weight = float(distance == 0) if line[0] == 0 else 1 / distance
            else:
                weight = 1.0
            votes[i, classes.index(labels[neighbour])] += weight
            totals[i] += weight
    return np.array(classes), votes, totals


def radius_neighbors(rows, queries, radius, metric="euclidean", p=2, eligible=True):
    """Flat distances and indices, and offsets. `eligible` is a mask of (queries, rows)."""
    distances, indices = kneighbors(rows, queries, len(rows) - (queries is None), metric, p)
    allowed = np.broadcast_to(eligible, (len(indices), len(rows)))
    inside = (distances <= np.reshape(radius, (-1, 1))) & np.take_along_axis(allowed, indices, 1)
    return distances[inside], indices[inside], np.cumsum([0, *inside.sum(axis=1)])


def eligible_neighbors(rows, queries, k, eligible, metric="euclidean", p=2):
    """`kneighbors` among the rows that a mask of (queries, rows) allows each query."""
    distances, indices, offsets = radius_neighbors(rows, queries, np.inf, metric, p, eligible)
    first = offsets[:-1, None] + np.arange(k)
    return distances[first], indices[first]


def up_to_k(rows, queries, k, eligible=True, radius=np.inf, metric="euclidean", p=2):
    """`eligible_neighbors` within a radius, with infinity and −1 in the places that are left."""
    found = radius_neighbors(rows, queries, radius, metric, p, eligible)
    offsets = found[2]
    lists = np.full((len(offsets) - 1, k), np.inf), np.full((len(offsets) - 1, k), -1)
    for i, start in enumerate(offsets[:-1]):
        length = min(k, offsets[i + 1] - start)
        for padded, flat in zip(lists, found, strict=False):
            padded[i, :length] = flat[start : start + length]
    return lists


def means(distances, indices, targets, weights="uniform"):
    """Each query's weighted mean, in neighbour order, over the places that rows take."""
    results = np.full((len(indices), *targets.shape[1:]), np.nan)
    for i, (line, neighbours) in enumerate(zip(distances, indices, strict=True)):
        total, weighted = 0.0, 0.0
        for distance, neighbour in zip(line[neighbours >= 0], neighbours, strict=False):
            weight = 1.0
            if weights == "distance" and line[0] < np.inf:
                weight = float(distance == 0) if line[0] == 0 else 1 / distance
            total, weighted = total + weight, weighted + weight * targets[neighbour]
        if total:
            results[i] = weighted / total
    return results


def impute(rows, queries, k, weights="uniform"):
    """The queries with each NaN filled, except in columns that no row has."""
    rows, filled = np.asarray(rows, np.float64), np.array(queries, np.float64)
    distances, indices = kneighbors(rows, queries, len(rows), "nan_euclidean")
    for i, column in np.argwhere(np.isnan(filled) & ~np.isnan(rows).all(axis=0)):
        values = rows[:, column]
        donors = np.flatnonzero(~np.isnan(values[indices[i]]) & (distances[i] < np.inf))[:k]
        if len(donors):
            lists = distances[i, donors][None], indices[i, donors][None]
            filled[i, column] = means(*lists, values, weights)[0]
        else:
            filled[i, column] = values[~np.isnan(values)].mean()
    return filled


def spanning_tree(rows, min_samples=1, metric="euclidean", p=2):
    """Kruskal's algorithm on every pair, in the contract's order of edges."""
    with np.errstate(over="ignore", under="ignore"):
        lengths = np.array([rdists(row, rows, metric, p) for row in rows])
    others = np.sort([np.delete(line, i) for i, line in enumerate(lengths)], axis=1)
    cores = others[:, min_samples - 2] if min_samples > 1 else np.zeros(len(rows))
    lows, highs = np.triu_indices(len(rows), 1)
    lengths = lengths[lows, highs]
    weights = np.maximum(lengths, np.maximum(cores[lows], cores[highs]))
    parts, chosen = np.arange(len(rows)), []
    for edge in np.lexsort((highs, lows, lengths, weights)):
        if parts[lows[edge]] != parts[highs[edge]]:
            parts[parts == parts[lows[edge]]] = parts[highs[edge]]
            chosen.append(edge)
    return root(weights[chosen], metric, p), np.column_stack([lows, highs])[chosen]
