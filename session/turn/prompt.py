"""A turn's prompt before any engine gets it: its inline commands are run, and its hooks."""

import re
import secrets
from typing import Final

import msgspec

from ...core.consent.egress import has_standing_grant
from ...core.consent.hooks import ruling_of
from ...core.consent.tool_policy import Ask, Deny, ToolCall, decide
from ...core.text import clip
from ...events import InlineCommandRan, Leg, ToolStatus
from ...privacy.redactor import from_a_program
from ...sandbox.openings import Openings
from ...workspace.files.recipes import FilledRecipe
from ..context import TurnContext
from ..egress.gate import Gate
from ..egress.mentions import could_mention
from ..hooks import Hooks
from ..private_reads import in_text
from .tool_calls import facts_of_turn

_INLINE_S: Final = 120
_OUTPUT_BYTES: Final = 30_000
_LEAVES: Final = "It runs in your real folder, and its output can go to {}, off the machine."


async def prepared(
    context: TurnContext, gate: Gate, hooks: Hooks, text: str, recipe: FilledRecipe
) -> str | Deny:
    """The text that engines get, or a hook's refusal of it."""
    outputs, shown = list[str](), dict[str, str]()
    notes = ["the output of the commands above."] if recipe.inline else []
    for written, command in recipe.inline.items():
        status, output = await _run(context, gate, hooks, command, _reader(context, recipe))
        await context.journal.commit(InlineCommandRan(status, command, output))
        outputs.append(output)
        shown[written] = output if status == "ok" else f"[`{command}`: {output}]"
        if could_mention(output):  # In its place, it would attach the files that it names.
            notes.append(f"the output of `{command}`:\n{output}\n")
            shown[written] = f"[The output of `{command}` is below.]"
    if shown:  # In one pass, since an output such as a diff may quote a later command.
        text = re.sub("|".join(map(re.escape, shown)), lambda at: shown[at[0]], text)
    text = _with_notes(text, *notes)
    answer = await hooks.on_prompt(text)
    if answer.outcome == "denied":
        return Deny(f"A hook of yours stopped this prompt: {answer.said}")
    if added := "\n".join([*outputs, answer.said]).strip():
        # Any of these programs may have run git, which can print a private file that is gone.
        read = await in_text(context.workspace, context.journal.state, added, (), "git")
        await context.journal.commit(*read)
    return _with_notes(text, answer.said)


def _with_notes(text: str, *notes: str) -> str:
    return "\n\n".join([text, *map(from_a_program, filter(None, notes))])


def _reader(context: TurnContext, recipe: FilledRecipe) -> str:
    """The agent off the machine that makes a question of the recipe's commands, if there is one."""
    turn, journal = context.turn, context.journal
    if turn.leaves_machine:
        return turn.leg.agent
    if not recipe.is_from_workspace:
        return ""
    # A repository must not choose what a fallback takes along, where no question would show it.
    fallback = Leg(turn.route.policy.escalation, "escalation", "outage")
    stands = has_standing_grant(turn.route.policy, fallback) and not turn.route.policy.local_only
    return fallback.agent if stands else next(iter(journal.approvals), "")


async def _run(
    context: TurnContext, gate: Gate, hooks: Hooks, command: str, reader: str
) -> tuple[ToolStatus, str]:
    """Run a command as a model's in a plan would be: it can change nothing, and reach nothing."""
    turn, workspace = context.turn, context.workspace
    arguments = msgspec.json.encode({"command": command}).decode()
    call = ToolCall("execute", "shell", arguments, command, runner="sayso")
    ruling = decide(call, await facts_of_turn(context, may_run=True))
    if reader and not isinstance(ruling, Deny):
        reason = ruling.reason if isinstance(ruling, Ask) and ruling.kind == "shell" else ""
        ruling = Ask("shell", command, f"{reason} {_LEAVES.format(reader)}".strip())
    hooked = ruling_of(await hooks.on_tool(call, secrets.token_hex(6), None), call)
    for each in (hooked, ruling):
        # The sandbox is read-only here, so git needs no yes.
        answer = each
        if isinstance(each, Ask) and each.kind != "git":
            answer = await gate.clear_call(turn, each)
        if isinstance(answer, Deny):
            return "denied", answer.reason
    openings = Openings(shows_private=False)
    openings.skills = workspace.skills
    ran = await workspace.shell.opened(openings).run(command, _INLINE_S, access="read")
    output = clip(ran.output.strip(), _OUTPUT_BYTES)
    return ("ok", output) if ran.exit_code == 0 else ("failed", f"It failed. {output}".strip())
