"""Draw docs/clusters.png: HDBSCAN's clusters of Europe's towns, from GeoNames (CC BY 4.0)."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from knn_accel.cluster import HDBSCAN

from . import real_data

PICTURE = Path(__file__).parent.parent / "docs" / "clusters.png"
SOUTH_WEST, NORTH_EAST = (35, -11), (61, 31)


def main():
    places = real_data.places()
    degrees = np.degrees(places)
    is_shown = ((degrees > SOUTH_WEST) & (degrees < NORTH_EAST)).all(axis=1)
    model = HDBSCAN(250, 25, metric="haversine", cluster_selection_method="leaf", copy=True)
    labels, (latitudes, longitudes) = model.fit_predict(places[is_shown]), degrees[is_shown].T
    palette = np.delete(colormaps["tab10"].colors, 7, axis=0)  # grey is for noise
    colours = np.where(labels[:, None] < 0, 0.85, palette[labels % len(palette)])

    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    axes.scatter(longitudes, latitudes, s=1, c=colours, linewidths=0)
    axes.set_aspect(1 / np.cos(np.radians(latitudes.mean())))
    axes.set_axis_off()
    axes.set_title(f"{len(labels):,} towns, {labels.max() + 1} clusters, and noise in grey")
    figure.savefig(PICTURE, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
