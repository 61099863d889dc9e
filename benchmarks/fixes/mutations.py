"""The one-line slips that can be made in a Python function, found from its syntax alone."""

import ast
from typing import NamedTuple

_OPERATORS = {
    ast.Lt: ("<", "<="),
    ast.LtE: ("<=", "<"),
    ast.Gt: (">", ">="),
    ast.GtE: (">=", ">"),
    ast.Eq: ("==", "!="),
    ast.NotEq: ("!=", "=="),
    ast.Is: ("is", "is not"),
    ast.IsNot: ("is not", "is"),
    ast.In: ("in", "not in"),
    ast.NotIn: ("not in", "in"),
    ast.Add: ("+", "-"),
    ast.Sub: ("-", "+"),
    ast.Mult: ("*", "+"),
    ast.Div: ("/", "*"),
    ast.FloorDiv: ("//", "*"),
    ast.And: ("and", "or"),
    ast.Or: ("or", "and"),
}


class Mutation(NamedTuple):
    line: int
    original: str
    faulty: str

    def apply(self, source):
        lines = source.split("\n")
        lines[self.line - 1] = self.faulty
        return "\n".join(lines)


def by_function(source):
    """For each function or method that has any, its possible mutations."""
    lines = source.split("\n")
    for function in _functions(ast.parse(source)):
        nodes = (node for statement in function.body for node in ast.walk(statement))
        if found := [mutation for node in nodes for mutation in _mutations(node, lines)]:
            yield found


def _functions(parent):
    """A nested function counts as part of the one around it."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node
        else:
            yield from _functions(node)


def _mutations(node, lines):
    if not isinstance(node, ast.expr | ast.AugAssign) or node.lineno != node.end_lineno:
        return
    match node:
        case (
            ast.Compare(left=left, ops=[op, *_], comparators=[right, *_])
            | ast.BinOp(left=left, op=op, right=right)
            | ast.BoolOp(op=op, values=[left, right, *_])
            | ast.AugAssign(target=left, op=op, value=right)
        ) if type(op) in _OPERATORS:
            start, end = left.end_col_offset, right.col_offset
            old, new = _OPERATORS[type(op)]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            start, end, old, new = node.col_offset, operand.col_offset, "not ", ""
        case ast.Constant(value=int(value)):
            start, end, old = node.col_offset, node.end_col_offset, str(value)
            new = str(not value if isinstance(value, bool) else value + 1)
        case _:
            return
    original = lines[node.lineno - 1]
    raw = original.encode()  # The offsets count bytes.
    before, middle, after = (part.decode() for part in (raw[:start], raw[start:end], raw[end:]))
    if old in middle:
        yield Mutation(node.lineno, original, before + middle.replace(old, new, 1) + after)
