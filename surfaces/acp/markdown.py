"""Editors render text as Markdown. These forms keep it literal, whatever it holds."""

import re

from ...core.text import printable
from ...wire.content import AgentChunk, Output, Text


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max(3, _longest_run(text) + 1)
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def span(text: str) -> str:
    text = printable(text).replace("\n", "\\n")
    ticks = "`" * (_longest_run(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def output(text: str, language: str = "text") -> Output:
    return Output(Text(fenced(printable(text), language)))


def notice(text: str) -> AgentChunk:
    """Quoted spans, which wrap as a fence does not, and cannot close one that a model left open."""
    lines = (f"> {span(line)}" for line in printable(text).split("\n") if line.strip())
    return AgentChunk(Text("\n\n{}\n\n".format("  \n".join(lines))))


def report(text: str) -> AgentChunk:
    """A command's response, which keeps its columns if it has several lines."""
    return AgentChunk(Text(f"{fenced(printable(text))}\n\n")) if "\n" in text else notice(text)


def _longest_run(text: str) -> int:
    return max((len(run[0]) for run in re.finditer("`+", text)), default=0)
