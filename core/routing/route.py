"""Where a turn goes first. Routing picks an engine; it never creates or widens consent."""

import re
from difflib import get_close_matches
from typing import Final

import msgspec
from msgspec.structs import replace

from ... import events as ev
from ...events.policy import ADVISERS
from ..text import MAX_IMAGE_BYTES, MAX_PROMPT_BYTES, estimate_tokens

CHECKED_TASK: Final = "code-implement"
"""The task that a check implies when none is named."""


def validate_prompt(prompt: ev.Prompt) -> None:
    if not prompt.text.strip():
        raise ev.SaysoError("The prompt is empty.")
    for name, value in (("task", prompt.task), ("check", prompt.check)):
        if value is not None and not value.strip():
            raise ev.SaysoError(f"The {name} is empty.")
    if len(prompt.text.encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise ev.SaysoError("The prompt is larger than the limit of 8 MB. Name a file instead.")
    for image in prompt.images:
        if len(image.data) > MAX_IMAGE_BYTES:
            raise ev.SaysoError(f"{image.name} is larger than the limit of 5 MB. Scale it down.")
    require_utf8(prompt)


def require_utf8(command: ev.Command) -> None:
    try:
        msgspec.json.encode(command)
    except UnicodeEncodeError:
        raise ev.SaysoError("The prompt or command is not UTF-8 text.") from None


def decide_route(
    policy: ev.Policy,
    prompt: ev.Prompt,
    *,
    pin: ev.Target | None,
    sticky: bool,
    surface: str,
    follows_up: bool = False,
    pinned_agent: str | None = None,
    pinned_by_editor: bool = False,
    keeps_edits: bool = False,
) -> ev.RouteDecided:
    keyword = find_keyword(policy, prompt.text)
    task = prompt.task or (CHECKED_TASK if prompt.check else None)
    signals = ev.Signals(
        order=prompt.order,
        task=task and task.lower(),
        has_keyword=bool(keyword),
        has_check=bool(prompt.check),
        tokens=estimate_tokens(prompt.text),
        asks=prompt.ask,
        follows_up=follows_up,
        task_only=prompt.send == "task",
        agent=prompt.agent,
        pinned_agent=pinned_agent,
        pinned_by_editor=pinned_by_editor,
        mode=prompt.mode or "edit",
        keeps_edits=keeps_edits,
    )
    leg, rule = first_leg(policy, signals, pin=pin, sticky=sticky)
    if prompt.ask and leg.agent in policy.agents and not can_advise(policy, leg.agent):
        raise ev.SaysoError(
            f"{leg.agent} cannot be kept from using tools, so it cannot advise. Set `consult` in "
            f"your config to an agent of one of these kinds: {', '.join(ADVISERS)}."
        )
    return ev.RouteDecided(leg, rule, signals, policy, pin, sticky, surface, keyword)


def first_leg(
    policy: ev.Policy, signals: ev.Signals, *, pin: ev.Target | None, sticky: bool
) -> tuple[ev.Leg, ev.Rule | None]:
    """The agent that a turn starts with, and its rule if it has one. The first match wins."""
    if signals.asks:
        rule = rule_for(policy, signals.task) if signals.task else None
        return consult_leg((rule and rule.consult) or policy.consult or policy.escalation), rule
    if signals.order:
        return leg_to(policy, signals.order, "order"), None
    if signals.agent:
        return _leg_by_name(policy, signals.agent, "order"), None
    if pinned := _pinned_leg(policy, pin, signals.pinned_agent):
        # An editor replays its choices with nobody asked, so they get no role that has a grant.
        return replace(pinned, role="chosen") if signals.pinned_by_editor else pinned, None
    if signals.task:
        rule = rule_for(policy, signals.task)
        return ev.Leg(rule.agent, "rule", "rule"), rule
    if sticky and policy.sticky:
        return leg_to(policy, "escalation", "sticky"), None
    if signals.has_keyword:
        return leg_to(policy, "escalation", "keyword"), None
    if policy.above_tokens is not None and signals.tokens > policy.above_tokens:
        return leg_to(policy, "escalation", "size"), None
    return leg_to(policy, "primary", "default"), None


def leg_to(policy: ev.Policy, target: ev.Target, via: ev.Via) -> ev.Leg:
    return ev.Leg(policy.primary if target == "primary" else policy.escalation, target, via)


def _pinned_leg(policy: ev.Policy, pin: ev.Target | None, agent: str | None) -> ev.Leg | None:
    if agent:
        return _leg_by_name(policy, agent, "pin")
    return leg_to(policy, pin, "pin") if pin else None


def _leg_by_name(policy: ev.Policy, agent: str, via: ev.Via) -> ev.Leg:
    """The leg to a named agent. Naming gives it no grant that the config has not given it."""
    if agent in (policy.primary, policy.escalation):
        return leg_to(policy, "primary" if agent == policy.primary else "escalation", via)
    return ev.Leg(agent, "chosen", via)


def consult_leg(adviser: str) -> ev.Leg:
    """The leg to an adviser. As under a rule, no standing grant covers it."""
    return ev.Leg(adviser, "rule", "consult")


def can_advise(policy: ev.Policy, agent: str) -> bool:
    return policy.agents[agent].kind in ADVISERS


def rule_for(policy: ev.Policy, task: str) -> ev.Rule:
    default = ev.Rule(task, policy.primary, (policy.escalation,), policy.on_crash)
    own = (rule for rule in policy.rules if rule.task == task)
    return next(own, replace(default, consult=policy.consult))


def route_warnings(route: ev.RouteDecided) -> list[ev.Warned]:
    """Warn of a task that has no rule but is close to one that has, and so is likely mistyped."""
    task, known = route.signals.task, [rule.task for rule in route.policy.rules]
    if not task or task in known:
        return []
    text = "No rule is for the task {!r}, so the default rule applies. Did you mean {!r}?"
    return [ev.Warned(text.format(task, close)) for close in get_close_matches(task, known, n=1)]


def find_keyword(policy: ev.Policy, text: str) -> str:
    """The first of the router's keywords that the text holds as a word, in any letter case."""
    for keyword in policy.keywords:
        # ASCII edges only: scripts that put no spaces between words have no word edges.
        if re.search(rf"(?<![a-z0-9_]){re.escape(keyword)}(?![a-z0-9_])", text, re.IGNORECASE):
            return keyword
    return ""
