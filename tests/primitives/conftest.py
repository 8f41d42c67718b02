import io
import pickle

import pytest

import dnnlpy as dn


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("dnnlpy"):
            assert module in ("dnnlpy", "dnnlpy.post"), f"{module}.{name}"
            assert not any(part.startswith("_") for part in name.split(".")), name
            assert module == "dnnlpy.post" or name.split(".")[0] in dn.__all__, name
        return super().find_class(module, name)


@pytest.fixture
def repickle():
    """A pickle's round trip, which fails if the pickle holds a private name of dnnlpy."""
    return lambda value: PublicUnpickler(io.BytesIO(pickle.dumps(value))).load()
