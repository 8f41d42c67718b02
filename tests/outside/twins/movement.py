"""Copies and casts."""

import ml_dtypes
import numpy as np
from outside import floats

ARGUMENTS = {
    "take.indices": [np.array([[2, 0], [-1, 2]]), [1], 2],
    "axes": [(1, 2, 0), (0, -1, 1)],
    "astype.dtype": [np.float16, ml_dtypes.bfloat16, np.int8, np.int32, np.float64, bool],
}
CALLS = {
    "convert_layout": [
        {"x": floats(2, 3, 4, 5), "source": source, "target": target}
        for source, target in [("nhwc", "nchw"), ("nchw", "nhwc"), ("oihw", "hwio")]
    ]
}


def take(x, indices, axis=0):
    return np.take(x, indices, axis)


def convert_layout(x, source, target):
    return np.einsum(f"{source}->{target}", x)
