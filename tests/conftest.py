import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from dnnlpy._plan import machine

settings.register_profile(
    "dnnlpy",
    max_examples=int(os.environ.get("DNNLPY_CASES", 200)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("dnnlpy")
machine.REWRITES = os.environ.get("DNNLPY_REWRITES") != "0"


@pytest.fixture
def randn():
    rng = np.random.default_rng(0)
    return lambda *shape, dtype=np.float32: rng.standard_normal(shape).astype(dtype)
