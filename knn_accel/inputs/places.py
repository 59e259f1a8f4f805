"""Two usual slips with haversine: longitude first, and a radius in kilometres."""

import re
from typing import Any

import numpy as np

from ..arrays import Array
from ..core.magnitudes import HALF_TURN
from ..metrics import Metric
from .features import column_names

EARTH_KM = 6371

LATITUDE_WORDS = {"lat", "latitude"}
LONGITUDE_WORDS = {"lon", "lng", "long", "longitude"}
# The words of snake_case, camelCase and UPPER CASE.
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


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
