"""Reading the tool calls in a reply that has arrived in full."""

from sayso.agent.parsing.calls import ToolCallParser


def split(text, tools):
    """A whole reply's prose and its calls."""
    parser = ToolCallParser(tools)
    return parser.feed(text) + parser.close(), parser.calls
