"""The lines of the user's code at which a fix goes: where a step is written, and where the training loader is made."""

import ast
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..runtime.attach.choice import MADE_AT
from ..runtime.user_files.imports import file_of, is_users
from ..runtime.user_files.lines import describe_line, short_path

# The steps of one list stand within so many lines of each other.
_NEAR_LINES = 12


class Adoption(NamedTuple):
    """The call of `speed_up`, where it goes as the rest of a sentence, and that line as FILE:NUMBER."""

    call: str
    place: str
    line: str | None = None


ANYWHERE = Adoption("x = speed_up(x)", "wherever `x` is the transform, or a Dataset or a DataLoader that has it")


def _place(file: str, number: int) -> str:
    relative = os.path.relpath(file)
    return f"{file if relative.startswith(os.pardir) else relative}:{number}"


def line_of_step(name: str, neighbours: list[str]) -> str | None:
    """An object does not know where it was made. Of the lines that name it, this is the one nearest to its list's."""
    files = dict.fromkeys(
        file for module in list(sys.modules.values()) if is_users(file := file_of(module) or "<none>")
    )
    found = []
    for file in filter(os.path.isfile, files):
        lines = linecache.getlines(file)
        for number, line in enumerate(lines):
            if re.search(rf"\b{re.escape(name)}\b", line) and not re.match(r"\s*(class|def|from|import|#)", line):
                near = set(re.findall(r"\w+", "".join(lines[max(number - _NEAR_LINES, 0) : number + 3])))
                found.append((len(near.intersection(neighbours)), _place(file, number + 1)))
    return max(found, key=lambda one: one[0])[1] if found else None


def adoption_in_script(loader: Any) -> Adoption:
    """It runs in the script's process, whose own frames are still on the stack.

    A helper that makes the training loader may make validation's too, so a line that is known to be training's alone
    comes first: one that has assigned it to a variable which still holds it.
    """
    stack = MADE_AT.get(id(loader), [])
    running = {frame.f_code: frame for frame, _ in traceback.walk_stack(None)}
    others = {place for key, places in MADE_AT.items() if key != id(loader) for place in places}
    statements = [(code, number, _statement_at(code.co_filename, number)) for code, number in stack]
    for code, number, statement in statements:
        assigned = _assigned_by(statement)
        names = _names_of(loader, running[code].f_locals) if code in running else ()
        if name := next((name for name in names if name in assigned or name.partition("[")[0] in assigned), None):
            return _below(name, code.co_filename, number, statement)
    for code, number, statement in statements:
        file = code.co_filename
        if (code, number) not in others and statement and re.search(r"[lL]oader\w*\(", ast.unparse(statement)):
            if len(assigned := _assigned_by(statement)) == 1:
                return _below(assigned[0], file, number, statement)
            around = f"around the call that makes the loader, at {describe_line(file, number)}"
            return Adoption("speed_up(DataLoader(...))", around, _place(file, number))
    where = f"where `dataset` is your training {type(loader.dataset).__name__}"
    for code, number in [place for place in stack if place not in others][:1]:
        where += f", before {describe_line(code.co_filename, number)}"
        return Adoption("speed_up(dataset)", where, _place(code.co_filename, number))
    return Adoption("speed_up(dataset)", where)


def _below(name: str, file: str, number: int, statement: Any) -> Adoption:
    place = f"just below {short_path(file)}, line {statement.end_lineno}, where `{name}` is made"
    return Adoption(f"speed_up({name})", place, _place(file, number))


def _statement_at(file: str, number: int) -> ast.stmt | None:
    """The innermost."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except SyntaxError:
        return None
    around = [one for one in nodes if isinstance(one, ast.stmt) and one.lineno <= number <= (one.end_lineno or 0)]
    return around[-1] if around else None


def _assigned_by(statement: ast.stmt | None) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
    return list(map(ast.unparse, getattr(target, "elts", [target])))


def _names_of(loader: Any, variables: dict[str, Any]) -> Iterator[str]:
    """Of the loader, and of what wraps it."""
    variables = dict(variables)
    variables |= {f"self.{name}": one for name, one in getattr(variables.get("self"), "__dict__", {}).items()}
    for name, value in variables.items():
        items = {f"{name}[{key!r}]": one for key, one in value.items()} if type(value) is dict else {}
        for text, one in {name: value, **items}.items():
            if one is loader or getattr(one, "__dict__", {}).get("loader") is loader:
                yield text
