"""Every public name is documented, pickles, and shows its source."""

import inspect
import pickle

import pytest

import dnnlpy as dn

POST = [
    name
    for name, value in vars(dn.post).items()
    if not name.startswith("_") and getattr(value, "__module__", None) == "dnnlpy.post"
]
NAMES = {dn: dn.__all__, dn.post: POST}
NAMES |= {module: module.__all__ for module in (dn.reference, dn.testing)}


def methods(owner):
    """The public methods and properties that dnnlpy gives a class."""
    for base in getattr(owner, "__mro__", ()):
        if base.__module__.startswith("dnnlpy"):
            for name, member in vars(base).items():
                is_code = inspect.isroutine(member) or isinstance(member, property)
                if is_code and not name.startswith("_") and not issubclass(base, tuple):
                    yield name


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_docstrings(module):
    missing = []
    for name in NAMES[module]:
        value = getattr(module, name)
        missing += [name] * (not value.__doc__)
        missing += [f"{name}.{m}" for m in methods(value) if not inspect.getdoc(getattr(value, m))]
    assert not missing, " ".join(missing)


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_functions_and_classes_pickle(module):
    for value in filter(callable, (getattr(module, name) for name in NAMES[module])):
        assert pickle.loads(pickle.dumps(value)) is value


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_the_source_can_be_inspected(module):
    for value in filter(callable, (getattr(module, name) for name in NAMES[module])):
        assert value is dn.bfloat16 or inspect.getsource(value)
