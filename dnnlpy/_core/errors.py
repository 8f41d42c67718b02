"""The exceptions and the warning that dnnlpy raises."""


class Error(Exception):
    """The base of every dnnlpy exception."""


class InvalidArgumentsError(Error, ValueError):
    """An operand or an option cannot be right, on any CPU."""


class InvalidTypeError(InvalidArgumentsError, TypeError):
    """An operand is of a type or dtype that the operation does not take."""


class UnimplementedError(Error, NotImplementedError):
    """This oneDNN has no kernel for the request on this CPU."""


class OutOfMemoryError(Error, MemoryError):
    """A result or a buffer does not fit in memory."""


class FallbackWarning(UserWarning):
    """NumPy computed the result, because oneDNN has no kernel for an operand's dtype."""
