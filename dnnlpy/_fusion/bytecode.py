"""What a function's bytecode names, and whether it has a statement that can write to an array."""

import dis
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_WRITING = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "INPLACE_", "CALL_FUNCTION_EX")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_CALLS = ("PRECALL", "CALL", "CALL_FUNCTION", "CALL_METHOD", "CALL_FUNCTION_KW", "CALL_KW")


class Global(NamedTuple):
    """A use of a global, as in `name`, `name.attribute` or `name.attribute(a, b)`."""

    name: str
    attribute: str | None
    arguments: int | None


class Summary(NamedTuple):
    """Of a code object and those nested in it."""

    globals: frozenset[Global]
    attributes: frozenset[str]  # those not in `globals`
    imports: bool
    writes: bool
    most_arguments: int  # in one call


@lru_cache(1024)
def summary_of(code: CodeType) -> Summary:
    used, attributes = set(), set()
    imports = writes = False
    most_arguments = 0
    for part in _with_nested(code):
        steps = [i for i in dis.get_instructions(part) if i.opname != "EXTENDED_ARG"]
        writes |= any(type(names) is tuple and "out" in names for names in part.co_consts)
        taken = -1
        for index, (step, after) in enumerate(pairwise(steps)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if after.opname in _ATTRIBUTE and not after.is_jump_target:
                    taken = index + 1
                    used.add(Global(step.argval, after.argval, _arguments(steps[index + 2 :])))
                else:
                    used.add(Global(step.argval, None, None))
            elif step.opname in (*_ATTRIBUTE, "LOAD_SUPER_ATTR") and index != taken:
                attributes.add(step.argval)
            elif step.opname == "STORE_ATTR":
                attributes |= {step.argval, "__setattr__"}  # for a property's setter
            elif step.opname in _CALLS:
                most_arguments = max(most_arguments, step.arg or 0)
            imports |= step.opname == "IMPORT_NAME"
            writes |= step.opname.startswith(_WRITING)
            writes |= step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    return Summary(frozenset(used), frozenset(attributes), imports, writes, most_arguments)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _with_nested(constant)


def _arguments(steps: Sequence[dis.Instruction]) -> int | None:
    """With how many arguments the steps call what was loaded just before them, if that is clear."""
    depth = 0
    for step in steps[steps[0].opname == "PUSH_NULL" :]:
        if step.opname in _CALLS and step.arg == depth and "KW" not in step.opname:
            return depth
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth < 0 or step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            break
    return None
