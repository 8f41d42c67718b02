"""What all primitives share: they check operands against descriptors, and run an Operation."""

from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from .._core.arrays import ArrayLike, Output, as_array
from .._core.attributes import Attr, values_shape
from .._core.errors import Error, InvalidArgumentsError, InvalidTypeError
from .._core.naming import public
from .._ffi.kernels import Spec
from .._ffi.threads import get_num_threads
from .._lowering.aliasing import check_writable
from .._ops.dispatch import apply, as_operand
from .._ops.operation import Operation
from .._plan.reports import LISTENERS, report
from .._plan.routines import make_plan
from .._plan.views import View
from .desc import MemoryDesc
from .memory import Memory, described, row_major, view_of
from .operands import Operand, as_parameter, checked_operand, parameter_dtype
from .raw import Raw
from .rewriting import Route, route_of, settings_text
from .signature import Signature
from .signature import Steps as Steps
from .signature import as_is as as_is
from .support import exact_spec, offered, own_kernel, require_kernel, spec_for


class Primitive(Signature):
    """An immutable operation on fixed descriptors. It holds no operands, and is safe in threads.

    An operand is a Memory with the argument's descriptor or, if that is plain, any array of its
    shape and dtype. The result is `out` if given; else an array, or a Memory if the first operand
    is one or the destination is blocked.

    With `raw=True` it runs oneDNN's one primitive on the descriptors as given, and the values are
    oneDNN's own. `impl` then chooses one of `impls`, by its name or its index.
    """

    _kind = ""  # of oneDNN's primitive
    _settings: tuple[Any, ...] = ()  # its algorithm and numbers, as its Spec has them
    _decompresses = False  # whether it takes integer weights as floats
    _optional: tuple[str, ...] = ()  # the arguments that have no descriptor

    def __init__(
        self,
        arguments: tuple[Any, ...],
        descs: dict[str, MemoryDesc | None],
        attr: Attr | None,
        raw: bool = False,
        impl: str | int | None = None,
    ) -> None:
        super().__init__(descs, attr)
        if not isinstance(raw, bool | np.bool_):
            raise InvalidTypeError(f"{self._name}: raw is True or False, not {raw!r}")
        if not isinstance(impl, str | int | None):
            raise InvalidTypeError(f"{self._name}: impl is a name or an index, not {impl!r}")
        if impl is not None and not raw:
            raise InvalidArgumentsError(f"{self._name}: to choose an impl, also pass raw=True")
        self._arguments, self._raw, self._choice = arguments, bool(raw), impl
        self._routes: dict[int, Route] = {}  # by thread count
        self._raws: dict[tuple[str, ...], Raw] = {}  # by the names of a call's operands

    def _finish(
        self, op: Operation, scaled: Sequence[str] = (), shifted: Sequence[str] = ()
    ) -> None:
        """Check the descriptors, and give a layout to each that has none.

        The operands of `op` have the names of the arguments. `_settings` must be set by now.
        """
        self._op, self._given = op, dict(self._descs)
        self._check(scaled, shifted)
        if self._descs["dst"].strides:
            check_writable(view_of(self._static("dst"), 1), f"{self._name}: dst")
        kernel = own_kernel(self._name, self._exact_spec()) if self._raw else None
        for name, desc in self._descs.items():
            if desc.tag == "any" and kernel:
                recipe = methodcaller("arg_desc", name), (self,)
                self._descs[name] = MemoryDesc._chosen(kernel.desc(name), recipe)
            elif desc.tag == "any":
                self._descs[name] = self._choose_layout(name)
        self._is_static = not any(desc.has_runtime_dims for desc in self._descs.values())
        self._wanted = {*self._descs, *self._parameters} - {"dst"}
        # An array of this shape and dtype needs no further check.
        self._plain = {n: (d.shape, d.dtype) for n, d in self._descs.items() if not d.blocks}

    def _choose_layout(self, name: str) -> MemoryDesc:
        return row_major(self._descs[name].shape, self._descs[name].dtype)

    def _spec(self, *settings: Any) -> Spec:
        """The primitive on dense operands of a typical size."""
        descs = {name: self._static(name) for name in self._descs}
        settings = settings or self._settings
        spec = spec_for(self._kind, descs, self._parameters, self._attr, settings)
        return spec._replace(decompress=self._decompresses)

    def _exact_spec(self) -> Spec:
        """The primitive on the descriptors as they were given."""
        spec = exact_spec(self._kind, self._given, self._parameters, self._attr, self._settings)
        return spec._replace(decompress=self._decompresses, choice=self._choice)

    def _require_kernel(self, title: str) -> None:
        """Raise unless oneDNN has such a primitive, which a raw one has shown already."""
        if not self._raw:
            require_kernel(title, self._spec())

    @property
    def raw(self) -> bool:
        """Whether a call runs oneDNN's one primitive, with no repair."""
        return self._raw

    @property
    def impl(self) -> str:
        """The name of the oneDNN kernel that does the main work, or "none"."""
        return self._route().impl

    @property
    def impls(self) -> tuple[str, ...]:
        """The kernels that oneDNN offers for the descriptors as given. It prefers the first."""
        return offered(self._name, self._exact_spec())

    def _route(self) -> Route:
        threads = get_num_threads()
        if threads not in self._routes:
            self._routes[threads] = self._find_route(threads)
        return self._routes[threads]

    def _find_route(self, threads: int) -> Route:
        if self._raw:
            impl = own_kernel(self._name, self._exact_spec(), self._descs).impl
            return Route(impl, f"raw, on {impl}")
        views = {n: view_of(self._static(n), slot) for slot, n in enumerate(self._descs, 1)}
        for slot, name in enumerate(self._parameters, len(views) + 1):
            shape = values_shape(self._parameters[name], views[name.split("_")[0]].shape)
            views[name] = View.dense(slot, shape, parameter_dtype(name))
        op = described(self._op, self._static("dst"), False, None)
        operands = [views[name] for name in op.operands]
        plan = make_plan(lambda b: op.lower(b, views["dst"], operands), threads, False, False)
        return route_of(plan, self._exact_spec(), {name: views[name] for name in self._descs})

    def _how(self) -> str:
        """Whether it is raw, as given or rewritten, in words."""
        try:
            return self._route().text
        except Error as error:
            return f"with no plan: {error}"

    def _operation(self, operands: dict[str, Operand]) -> Operation:
        """The operation for a call. It may replace operands by what it computes from them."""
        return self._op

    def _vectors(self, operands: dict[str, Operand], length: int) -> tuple[str, ...]:
        """The optional operands that a call brings. Each must be one real number, or `length`."""
        names = tuple(name for name in self._optional if name in operands)
        for name in names:
            x = operands[name][0]
            if x.dtype.kind == "c" or x.shape not in ((), (1,), (length,)):
                raise InvalidArgumentsError(
                    f"{self._name}: {name} is {x.dtype} {x.shape}, not {length} reals"
                )
        return names

    def _raw_operation(self, inner: Operation, operands: dict[str, Operand]) -> Operation:
        """oneDNN's own primitive in place of `inner`. It reads dst, if at all, last."""
        names = (*(name for name in operands if name != "dst"), *{"dst"} & {*inner.operands})
        if names not in self._raws:
            self._raws[names] = Raw(self._name, names, self._exact_spec(), self._descs, inner)
        return self._raws[names]

    _on_arrays: Operation | None = None  # once known, what a call on plain arrays alone runs

    def _call(self, given: dict[str, Any], post_args: Sequence[Any], out: Any) -> Any:
        given = {name: value for name, value in given.items() if value is not None}
        if self._attr.post_ops or type(post_args) is not tuple or post_args:
            given |= self._post_operands(post_args, out)
        if out is None and self._on_arrays and not LISTENERS and given.keys() == self._wanted:
            for name, x in given.items():
                if type(x) is not np.ndarray or (x.shape, x.dtype) != self._plain.get(name):
                    break
            else:
                return apply(self._on_arrays, [given[name] for name in self._on_arrays.operands])
        if given.keys() != self._wanted:
            self._check_names(given)
        wraps = type(next(iter(given.values()))) is Memory
        if out is not None:
            given["dst"] = out
        operands = {name: self._operand(name, value) for name, value in given.items()}
        desc = self._descs["dst"]
        if not self._is_static:
            shapes = {name: (layout or x).shape for name, (x, layout) in operands.items()}
            shape = self._checked_shape({n: shapes[n] for n in shapes if n in self._descs})
            desc = desc._with_shape(shape) if desc.has_runtime_dims else desc
        for name, granularity in self._parameters.items():
            x, layout = operands.get(name.split("_")[0], (desc, None))
            values = as_parameter(
                given[name], f"{self._name}: {name}", granularity, (layout or x).shape
            )
            operands[name] = values, None
        op = self._operation(operands)
        if self._raw:
            op = self._raw_operation(op, operands)
        if LISTENERS:
            report(f"{self._name} runs {self._how()}")
        arrays, layouts = zip(*[operands[name] for name in op.operands])
        if out is not None:
            apply(
                described(op, desc, None, operands["dst"][1], *layouts), arrays, operands["dst"][0]
            )
            return out
        op = described(op, desc, wraps, None, *layouts)
        if (
            op.inner is self._op
            and not any(op.layouts)
            and self._is_static
            and not self._parameters
        ):
            self._on_arrays = op
        return Memory._of_result(desc, apply(op, arrays)) if op.layouts[0] else apply(op, arrays)

    def _operand(self, name: str, value: Any) -> Operand:
        if type(value) is np.ndarray and (value.shape, value.dtype) == self._plain.get(name):
            return value, None
        title = f"{self._name}: {'out' if name == 'dst' else name}"
        if name in self._descs:
            return checked_operand(title, value, self._descs[name], name == "dst")
        return (as_array if type(value) is Memory else as_operand)(value, title), None

    def _check_names(self, given: dict[str, Any]) -> None:
        if missing := self._wanted - given.keys():
            raise InvalidArgumentsError(f"{self._name} needs {', '.join(sorted(missing))}")
        if extra := given.keys() - self._wanted - {*self._optional}:
            raise InvalidArgumentsError(f"{self._name} was made without {', '.join(sorted(extra))}")

    def _post_operands(self, post_args: Sequence[Any], out: Any) -> dict[str, Any]:
        names = [name for name in self._descs if name.startswith("post")]
        if not isinstance(post_args, list | tuple) or len(post_args) != len(names):
            raise InvalidArgumentsError(
                f"{self._name}: post_args must list one operand for each of {len(names)} binary "
                "post-ops"
            )
        if out is None and "dst" in self._op.operands:
            raise InvalidArgumentsError(f"{self._name}: accumulate needs out, which it adds to")
        return dict(zip(names, post_args))

    def __reduce__(self) -> tuple[Any, ...]:
        make = public(type(self))
        return partial(make, raw=True, impl=self._choice) if self._raw else make, self._arguments

    def __repr__(self) -> str:
        parts = [f"{name}={desc!r}" for name, desc in self._descs.items()]
        parts += [f"{name}={granularity}" for name, granularity in self._parameters.items()]
        if links := " + ".join(str(link) for link, _ in self._attr.post_ops):
            parts.append(f"post_ops={links}")
        parts += [f"fpmath={self._attr.fpmath}"] * (self._attr.fpmath != "strict")
        title = " ".join([self._name, *settings_text(self._kind, self._settings)])
        return f"<{title} {', '.join(parts)}; {self._how()}>"


class OneSource(Primitive):
    """A primitive that takes no operand but `src` and those of its post-ops."""

    def __call__(
        self,
        src: ArrayLike,
        *,
        post_args: Sequence[ArrayLike] = (),
        out: Output | Memory | None = None,
    ) -> Any:
        """Return dst for this `src`. `post_args` has one operand for each binary post-op."""
        return self._call({"src": src}, post_args, out)
