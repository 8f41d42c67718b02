"""The properties of the image functions hold when every image is large enough to go in bands."""

import runpy
from pathlib import Path
from unittest import mock

from cases import property_test

import dnnlpy as dn
from dnnlpy._plan import machine

CHECKS = [
    test.check
    for file in ("test_convolutions.py", "test_pooling.py")
    for name, test in runpy.run_path(str(Path(__file__).with_name(file))).items()
    if name.startswith("test_")
]


@property_test
def test_images_in_bands(case):
    elements = case.pick(1, 16, 200)
    sizes = dict.fromkeys(("STAGED_BAND", "FOLDED_BAND", "IMAGE_TILE", "RESIZED_WHOLE"), elements)
    sizes["STAGED_WHOLE"] = 2 * elements
    dn.cache_clear()
    try:
        with mock.patch.multiple(machine, **sizes, BAND_OVER_FILTERS=0, BAND_OVER_WINDOW=0):
            case.pick(*CHECKS)(case)
    finally:
        dn.cache_clear()
