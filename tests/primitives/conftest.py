import io
import pickle

import pytest

import dnnlpy as dn


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if (module, name) == ("pkgutil", "resolve_name"):
            return lambda path: self.find_class(*path.split(":"))
        if module.startswith("dnnlpy"):
            assert module == "dnnlpy", f"{module}.{name}"
            assert not any(part.startswith("_") for part in name.split(".")), name
            assert name.split(".")[0] in dn.__all__, name
        return super().find_class(module, name)


@pytest.fixture
def repickle():
    """A pickle's round trip, which fails if the pickle holds a private name of dnnlpy."""
    return lambda value: PublicUnpickler(io.BytesIO(pickle.dumps(value))).load()
