"""Reading a function's loops, and the instructions that may ask for a batch, on Python 3.9 and later."""

from __future__ import annotations

import bisect
import dis
import enum
import sys
from dataclasses import dataclass, field
from types import CodeType


class Instruction(enum.Enum):
    """What an instruction may have to do with a fetch."""

    OTHER = enum.auto()
    FOR = enum.auto()
    # A call of `next`, or of a method `get` without arguments, which is a queue's.
    NEXT = enum.auto()
    GET = enum.auto()


@dataclass
class Bytecode:
    """The instructions and loops of one function."""

    offsets: list[int] = field(default_factory=list)
    kinds: list[Instruction] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    # As ranges of offsets, the outermost first. That of a `for` begins with the instruction that asks for an item.
    loops: list[range] = field(default_factory=list)

    def index_of(self, offset: int) -> int:
        """A frame may stand in the cache that follows its instruction."""
        return max(bisect.bisect_right(self.offsets, offset) - 1, 0)


def read_bytecode(code: CodeType | None) -> Bytecode:
    """None stands for a function that is gone."""
    if code is None:
        return Bytecode([0], [Instruction.OTHER], [0])
    instructions = list(dis.get_instructions(code))
    calls_of_next = _calls_of_next(instructions)
    line_starts = dict(dis.findlinestarts(code))
    bytecode = Bytecode()
    line = code.co_firstlineno
    # By each loop's first offset.
    loop_ends: dict[int, int] = {}
    start = None
    previous = None
    is_in_handlers = False
    for instruction in instructions:
        line = line_starts.get(instruction.offset) or line
        # Before Python 3.11, a frame stands at an instruction's prefix. In 3.11, a call may happen in its PRECALL.
        start = instruction.offset if start is None else start
        name = instruction.opname
        if name in ("EXTENDED_ARG", "PRECALL"):
            continue
        kind = Instruction.OTHER
        # From 3.12 on, exception handlers come last, and jump back without being loops.
        is_in_handlers |= name == "PUSH_EXC_INFO" and sys.version_info >= (3, 12)
        if name == "FOR_ITER":
            kind = Instruction.FOR
            loop_ends[start] = instruction.argval
        elif "JUMP" in name and instruction.argval <= instruction.offset and not is_in_handlers:
            loop_ends[instruction.argval] = max(loop_ends.get(instruction.argval, 0), instruction.offset + 2)
        elif instruction.offset in calls_of_next:
            kind = Instruction.NEXT
        elif name.startswith("CALL") and previous in (("LOAD_METHOD", "get"), ("LOAD_ATTR", "get")):
            kind = Instruction.GET
        bytecode.offsets.append(start)
        bytecode.kinds.append(kind)
        bytecode.lines.append(line)
        start = None
        previous = name, instruction.argval
    bytecode.loops = [range(first, end) for first, end in sorted(loop_ends.items())]
    return bytecode


def _calls_of_next(instructions: list[dis.Instruction]) -> set[int]:
    """Their offsets. Such a call is the one that takes `next` off the stack of values again."""
    offsets = set()
    for index, load in enumerate(instructions):
        if load.opname not in ("LOAD_GLOBAL", "LOAD_NAME") or load.argval != "next":
            continue
        depth = dis.stack_effect(load.opcode, load.arg)
        for later in instructions[index + 1 :]:
            depth += dis.stack_effect(later.opcode, later.arg, jump=False)
            if depth <= 1 and later.opname.startswith("CALL"):
                offsets.add(later.offset)
                break
            if depth <= 0:
                break
    return offsets
