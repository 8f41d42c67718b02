"""Records a function's operations as a graph, fuses it and runs it."""

from . import operators as operators
