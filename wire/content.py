"""What a prompt holds, and what an agent tells its client about a session."""

from typing import Any, Literal, TypeAlias

from .shapes import UNKNOWN, Shape

# Blocks of content


class TextContent(Shape, frozen=True, tag="text"):
    text: str


class ResourceLink(Shape, frozen=True, tag="resource_link"):
    uri: str
    name: str


class ResourceContents(Shape, frozen=True):
    uri: str
    text: str | None = None
    """The resource's text, or None if it is binary."""


class Resource(Shape, frozen=True, tag="resource"):
    resource: ResourceContents


class ImageContent(Shape, frozen=True, tag="image"):
    data: bytes
    mime_type: str


class UnknownContent(Shape, frozen=True, tag=UNKNOWN):
    """Content that sayso cannot read, such as a sound or a terminal."""

    name: str


Block: TypeAlias = TextContent | ResourceLink | Resource | ImageContent | UnknownContent


# Tool calls

ToolKind: TypeAlias = Literal[
    "read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"
]
ToolStatus: TypeAlias = Literal["pending", "in_progress", "completed", "failed"]


class ToolOutputBlock(Shape, frozen=True, tag="content"):
    content: Block


class DiffContent(Shape, frozen=True, tag="diff"):
    path: str
    new_text: str
    old_text: str | None = None
    """The text before the edit, or None for a new file."""


ToolContent: TypeAlias = ToolOutputBlock | DiffContent | UnknownContent


class Location(Shape, frozen=True):
    path: str


class ToolFields(Shape, frozen=True):
    """A tool call's fields. In an update, None leaves one as it was, and all else replaces it."""

    tool_call_id: str
    title: str | None = None
    kind: ToolKind | None = None
    status: ToolStatus | None = None
    content: tuple[ToolContent, ...] | None = None
    locations: tuple[Location, ...] | None = None
    raw_input: Any = None


# Commands and options


class CommandInput(Shape, frozen=True):
    hint: str


class AvailableCommand(Shape, frozen=True):
    name: str
    description: str
    input: CommandInput | None = None


class OptionValue(Shape, frozen=True):
    name: str
    value: str | None = None
    """What choosing this sets the option to, or None for the heading of a group."""
    description: str | None = None


class Select(Shape, frozen=True, tag="select"):
    id: str
    name: str
    current_value: str
    options: tuple[OptionValue, ...]
    category: str | None = None


class UnknownOption(Shape, frozen=True, tag=UNKNOWN):
    name: str


ConfigOption: TypeAlias = Select | UnknownOption


# Updates


class _Update(Shape, frozen=True, tag_field="sessionUpdate"):
    pass


class UserChunk(_Update, frozen=True, tag="user_message_chunk"):
    content: Block


class AgentChunk(_Update, frozen=True, tag="agent_message_chunk"):
    content: Block


class ThoughtChunk(_Update, frozen=True, tag="agent_thought_chunk"):
    content: Block


class ToolCallStart(ToolFields, frozen=True, tag_field="sessionUpdate", tag="tool_call"):
    pass


class ToolCallUpdate(ToolFields, frozen=True, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class CommandsUpdate(_Update, frozen=True, tag="available_commands_update"):
    available_commands: tuple[AvailableCommand, ...]


class OptionsUpdate(_Update, frozen=True, tag="config_option_update"):
    config_options: tuple[ConfigOption, ...]


class ModeUpdate(_Update, frozen=True, tag="current_mode_update"):
    current_mode_id: str


class Cost(Shape, frozen=True):
    amount: float
    currency: str


class UsageUpdate(_Update, frozen=True, tag="usage_update"):
    used: int
    size: int
    cost: Cost | None = None
    """The cost of the whole session so far."""


class PlanEntry(Shape, frozen=True):
    content: str
    priority: str = ""
    status: str = ""


class PlanUpdate(_Update, frozen=True, tag="plan"):
    entries: tuple[PlanEntry, ...]
    """The whole plan, which replaces the last."""


class UnknownUpdate(_Update, frozen=True, tag=UNKNOWN):
    name: str


Update: TypeAlias = (
    UserChunk
    | AgentChunk
    | ThoughtChunk
    | ToolCallStart
    | ToolCallUpdate
    | CommandsUpdate
    | OptionsUpdate
    | ModeUpdate
    | UsageUpdate
    | PlanUpdate
    | UnknownUpdate
)
