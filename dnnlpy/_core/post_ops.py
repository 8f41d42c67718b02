"""The post-op as a plain value."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from .algorithms import BINARY, ELTWISE, Link
from .arrays import ArrayLike
from .errors import InvalidTypeError
from .naming import public


class _Descriptor(Protocol):
    """A MemoryDesc, which this layer cannot name."""

    @property
    def tag(self) -> str: ...


PostOperand = ArrayLike | _Descriptor


class PostOp(NamedTuple):
    """An algorithm with its settings and operand. Make one with the functions of `dn.post`."""

    link: Link
    operand: Any = None

    def __repr__(self) -> str:
        return f"<post-op {self.link}{'' if self.operand is None else f' {self.operand!r}'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        name, alpha, beta, *_ = self.link
        if name in ELTWISE:
            return public("post.eltwise"), (name, alpha, beta)
        if name in BINARY:
            return public("post.binary"), (name, self.operand)
        return public("post.accumulate"), (alpha,)


def checked(post_ops: Iterable[PostOp]) -> tuple[PostOp, ...]:
    """The post-ops as a tuple, or an error that names the one that is none."""
    single = type(post_ops) is not list and (
        isinstance(post_ops, (PostOp, str)) or not isinstance(post_ops, Iterable)
    )
    items: tuple[Any, ...] = (post_ops,) if single else tuple(post_ops)
    for index, item in enumerate(items):
        if type(item) is not PostOp:
            raise InvalidTypeError(
                f"post_ops[{index}] is {item!r}: call a function of dn.post, as in dn.post.relu()"
            )
    return items
