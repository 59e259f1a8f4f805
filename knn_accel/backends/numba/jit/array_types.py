"""The arrays that kernels take, by dtype and number of dimensions. See `signatures`."""

from typing import Annotated, TypeAlias

import numpy as np

from knn_accel.arrays import Array

from .signatures import Layout as Layout
from .signatures import Out as Out

Float32_1D: TypeAlias = Annotated[Array, Layout(np.float32, 1)]
Float32_2D: TypeAlias = Annotated[Array, Layout(np.float32, 2)]
Float32_3D: TypeAlias = Annotated[Array, Layout(np.float32, 3)]
Float32_4D: TypeAlias = Annotated[Array, Layout(np.float32, 4)]
Float64_1D: TypeAlias = Annotated[Array, Layout(np.float64, 1)]
Float64_2D: TypeAlias = Annotated[Array, Layout(np.float64, 2)]
UInt8_1D: TypeAlias = Annotated[Array, Layout(np.uint8, 1)]
Int32_1D: TypeAlias = Annotated[Array, Layout(np.int32, 1)]
Int32_2D: TypeAlias = Annotated[Array, Layout(np.int32, 2)]
Int32_3D: TypeAlias = Annotated[Array, Layout(np.int32, 3)]
Int64_1D: TypeAlias = Annotated[Array, Layout(np.int64, 1)]
Int64_2D: TypeAlias = Annotated[Array, Layout(np.int64, 2)]
Int64_3D: TypeAlias = Annotated[Array, Layout(np.int64, 3)]

# Either width, and the same one throughout a call.
Float_2D: TypeAlias = Annotated[Array, Layout((np.float32, np.float64), 2)]
Float_3D: TypeAlias = Annotated[Array, Layout((np.float32, np.float64), 3)]
Float_4D: TypeAlias = Annotated[Array, Layout((np.float32, np.float64), 4)]
