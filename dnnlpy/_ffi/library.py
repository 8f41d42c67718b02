"""Loads the extension, turns statuses into exceptions and owns handles."""

import importlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._core.errors import Error, InvalidArgumentsError, OutOfMemoryError, UnimplementedError

# libgomp's idle workers spin for milliseconds by default, and starve the BLAS threads of a NumPy
# matmul that follows. It reads this setting once, as it loads.
_SPIN_COUNT = "1500"


@contextmanager
def setting_by_default(name: str, value: str, *rivals: str) -> Iterator[None]:
    """Set a variable while a library reads it, unless the user has set it or one of its rivals."""
    ours = not {name, *rivals} & os.environ.keys()
    if ours:
        os.environ[name] = value
    try:
        yield
    finally:
        if ours:
            del os.environ[name]


def _load() -> Any:
    try:
        with setting_by_default("GOMP_SPINCOUNT", _SPIN_COUNT, "OMP_WAIT_POLICY"):
            return importlib.import_module("._dnnl", __package__)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == f"{__package__}._dnnl":
            raise ImportError(
                f"dnnlpy's extension is not built in {os.path.dirname(__file__)}. Run "
                "`pip install -e .` in the checkout, or leave it to use an installed dnnlpy."
            ) from None
        raise ImportError(
            f"dnnlpy cannot load oneDNN: {error}. It needs libgomp (Debian, Ubuntu: apt install "
            "libgomp1). A build with DNNLROOT needs that prefix in place, and a conda prefix "
            "needs its own Python."
        ) from error


_extension = _load()
ffi: Any = _extension.ffi
lib: Any = _extension.lib
lib.shim_start()

# Held while oneDNN's caches or ours change, so that a fork never copies them half-changed.
LOCK = threading.RLock()


def _before_fork() -> None:
    LOCK.acquire()
    # A child has none of the pool's threads, and would wait for them for ever.
    lib.omp_pause_resource_all(lib.omp_pause_hard)


os.register_at_fork(before=_before_fork, after_in_parent=LOCK.release, after_in_child=LOCK.release)

_ERRORS: dict[int, type[Error]] = {
    lib.dnnl_invalid_arguments: InvalidArgumentsError,
    lib.dnnl_unimplemented: UnimplementedError,
    lib.dnnl_out_of_memory: OutOfMemoryError,
}


def text(pointer: Any) -> str:
    return ffi.string(pointer).decode()


def check(status: int, doing: str) -> None:
    if status:
        reason = text(lib.dnnl_status2str(status))
        raise _ERRORS.get(status, Error)(f"{doing}: oneDNN reports {reason}")


def create(kind: str, function: Callable[..., int], *arguments: Any, doing: str) -> Any:
    """Call a C constructor of a dnnl_<kind>_t, and own the handle."""
    handle = ffi.new(f"dnnl_{kind}_t *")
    check(function(handle, *arguments), doing)
    return ffi.gc(handle[0], getattr(lib, f"dnnl_{kind}_destroy"))


def constant(name: str) -> int:
    """The value of dnnl_<name>."""
    return getattr(lib, f"dnnl_{name}")


# Never destroyed: primitives that die during interpreter exit still refer to it.
ENGINE = create("engine", lib.dnnl_engine_create, lib.dnnl_cpu, 0, doing="engine")
ffi.gc(ENGINE, None)
