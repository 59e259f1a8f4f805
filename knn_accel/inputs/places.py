"""The usual slips with haversine: degrees, longitude first, and a radius in kilometres."""

import re
from typing import Any

import numpy as np

from ..arrays import Array
from ..metrics import Metric
from .features import column_names

# In float32, π rounds up.
HALF_TURN = float(np.float32(np.pi))
POLE = HALF_TURN / 2
# Longitudes may run from −π to π, or from 0 to 2π.
FULL_TURN = 2 * HALF_TURN
EARTH_KM = 6371

LATITUDE_WORDS = {"lat", "latitude"}
LONGITUDE_WORDS = {"lon", "lng", "long", "longitude"}
# The words of snake_case, camelCase and UPPER CASE.
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def check_radians(places: Array, start: int, any_longitude: bool) -> None:
    """Refuse host rows, numbered from `start`, that seem to be in degrees."""
    limits = [("latitude", POLE, "π/2"), ("longitude", FULL_TURN, "2π")]
    for column, (name, limit, symbol) in enumerate(limits[:1] if any_longitude else limits):
        angles = places[:, column].astype(np.float64)
        if (beyond := abs(angles) > limit).any():
            row = beyond.argmax()
            raise ValueError(
                f"X has a {name} of {angles[row]:g} in row {start + row}, which is beyond "
                f"{symbol}. It takes latitude and then longitude, in radians: convert degrees with "
                "np.radians(X)."
            )


def _says(name: object, words: set[str], not_words: set[str]) -> bool:
    found = {word.lower() for word in WORD.findall(str(name))}
    return bool(found & words) and not found & not_words


def check_place_columns(metric: Metric, X: Any) -> None:
    """Refuse a frame whose names say that longitude comes first."""
    names = column_names(X) if metric.on_sphere else None
    if names is None or len(names) != 2:
        return
    first, second = names
    longitude_first = _says(first, LONGITUDE_WORDS, LATITUDE_WORDS)
    if longitude_first and _says(second, LATITUDE_WORDS, LONGITUDE_WORDS):
        raise ValueError(
            f"X has the columns {first!r} and {second!r}, but haversine takes latitude first. "
            f"Pass the columns {[second, first]}, in radians."
        )


def refuse_wide_radius(metric: Metric, radii: Array) -> None:
    """Refuse a finite radius that covers the whole sphere, and so was hardly meant as an angle."""
    if metric.on_sphere and ((radii > HALF_TURN) & np.isfinite(radii)).any():
        raise ValueError(
            "A haversine radius is an angle in radians, so one above π finds every row. For "
            f"kilometres on Earth, pass radius=km / {EARTH_KM}. To find every row, pass np.inf."
        )
