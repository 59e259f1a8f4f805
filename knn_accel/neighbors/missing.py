"""Distances between rows with missing values, as scikit-learn reports them."""

import numpy as np

from ..answers.questions import Listing
from ..arrays import Array
from ..engine.batch import Batch


class NanListing(Listing):
    """Rows with no column in common are at NaN, in place of infinity."""

    def answer(self, batch: Batch) -> tuple[Array, ...]:
        distances, indices = super().answer(batch)
        return batch.backend.xp.where(distances == np.inf, np.nan, distances), indices
