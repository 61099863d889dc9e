"""The doctor's whole examination, and its findings on everything but the agents."""

import asyncio
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from ...config import Config, Home
from ...config.loader import PolicyFile
from ...config.settings import ArchiveSettings
from ...core.text import counted, size_text
from ...engines.mcp.launch import Launch
from ...engines.mcp.servers import McpServer
from ...events import Policy, SaysoError
from ...privacy import Privacy
from ...sandbox import diagnose
from ...sandbox.planner import SandboxRules
from ...sandbox.shell import Shell
from ...session.config import find_config
from ...store.reader import all_logs
from ...surfaces.telegram.api import Api, TelegramTimeouts
from ...tree import listing, walk
from ...workspace.files.recipes import find_recipes
from .agents import examine_agents
from .check import examine_checks
from .findings import Finding, Report


async def examine(
    home: Home, workspace: Path, check: str | None = None, tell: Callable[[str], object] = str
) -> Report:
    """`check` is run in place of the project's. `tell` hears of each check as it starts."""
    root = workspace.resolve()
    machine = [await _sandbox(root), _data_folder(home)]
    try:
        config = await find_config(home, root)
    except (SaysoError, OSError) as error:
        return _report(_bad_config(home, error), *machine)
    machine.insert(1, await _watcher(config, root))
    agents, servers = await asyncio.gather(
        examine_agents(config, root), _tool_servers(config, root)
    )
    machine[2:2] = await examine_checks(home, config, root, check, tell)
    rules = *map(_policy, config.policies), *map(_archive, config.archives)
    own = *agents, *servers, *_skills(home, config, root), _telegram(config)
    return _report(_config_file(home, config), *rules, *own, *machine)


def _report(*findings: Finding) -> Report:
    return Report(all(finding.status != "error" for finding in findings), findings)


def _config_file(home: Home, config: Config) -> Finding:
    if not home.config.exists():
        fix = "Run `sayso init` to write one."
        return Finding("config", "", "warning", f"there is no {home.config}", config.warnings, fix)
    if config.warnings:
        fix = "Change the setting that each warning names, unless that is what you want."
        return Finding("config", "", "warning", str(home.config), config.warnings, fix)
    return Finding("config", "", "ok", str(home.config))


def _bad_config(home: Home, error: Exception) -> Finding:
    fix = f"Correct that. To start afresh, move {home.config} away and run `sayso init`."
    details = (str(error), "Agents, rules, MCP servers and Telegram were not checked.")
    return Finding("config", "", "error", "it cannot be loaded", details, fix)


def _policy(policy: PolicyFile) -> Finding:
    limits = policy.limits
    if policy.problem:
        summary = "it cannot be read, so nothing can leave this machine"
        fix = "Ask whoever installed it to mend it."
        return Finding("policy", limits.file, "warning", summary, (policy.problem,), fix)
    values = {
        "private": policy.private,
        "required": limits.archive_required,
        "dsn": "sessions are pushed to this archive",
    }
    known = {name: getattr(limits, name) for name in limits.__struct_fields__} | values
    lines = (
        f"Line {line}: {key}: {_text(known[key])}"
        for key, line in limits.lines.items()
        if key in known
    )
    return Finding(
        "policy", limits.file, "ok", f"it applies, with SHA-256 {limits.sha256}", (*lines,)
    )


def _archive(settings: ArchiveSettings) -> Finding:
    what = (
        "nothing leaves before it has the log"
        if settings.required
        else "it gets the log when it can"
    )
    try:
        from ...store.archive.connection import Archive

        host = ", ".join(Archive(settings.dsn).hosts) or "this machine"
    except SaysoError as error:
        return Finding("archive", "", "warning", f"it cannot be used, and {what}", fix=str(error))
    return Finding("archive", "", "ok", f"at {host}, and {what}", ("It was not contacted.",))


def _text(value: tuple[str, ...] | str | float) -> str:
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    return str(value).lower()


async def _sandbox(root: Path) -> Finding:
    found = await diagnose(root)
    if found.available:
        summary = f"{found.name} starts, so commands need no question"
        proof = "Tried just now: a command starts, a private file is hidden, the network is closed."
        return Finding("sandbox", "", "ok", summary, (proof,))
    summary = "there is none, so each command asks, and a check can reach any file and the network"
    return Finding("sandbox", "", "warning", summary, (found.problem,), found.fix)


async def _watcher(config: Config, root: Path) -> Finding:
    walls = SandboxRules(Privacy(str(root)), may_watch=config.settings.sandbox.watch)
    if not (why := await Shell(root, os.environ, walls).why_unwatched()):
        summary = "writes are watched, so a rollback takes back only what a command was seen to do"
        return Finding("watcher", "", "ok", summary, ("Tried just now: a write was seen.",))
    summary = "writes are not watched, so what changes during a command is named and left to `undo`"
    return Finding("watcher", "", "warning", summary, (f"That is because {why}.",))


def _data_folder(home: Home) -> Finding:
    try:
        folders = (home.sessions, *home.sessions.parents)
        with tempfile.TemporaryFile(
            dir=next(filter(os.path.lexists, folders)), buffering=0
        ) as file:
            file.write(b"?")
        sessions = counted(len(all_logs(home.sessions)), "session")
    except OSError as error:
        summary = f"cannot write to {home.sessions}: {error.strerror}"
        fix = "Make it a writable folder with room, or set SAYSO_HOME to one."
        return Finding("data", "", "error", summary, fix=fix)
    size = size_text(sum(map(_disk_use, (home.sessions, home.pushes, home.index))))
    advice = "`sayso gc --older-than 90d`, or forget_after in the config, frees what old ones take."
    return Finding("data", "", "ok", f"{home.data}, with {sessions} in {size}", (advice,))


def _disk_use(top: Path) -> int:
    sizes: dict[int, int] = {}
    for _, entries in walk(partial(listing, top)):
        for path in entries:
            with suppress(OSError):
                found = (top / path).lstat()
                sizes[found.st_ino] = found.st_blocks * 512
    return sum(sizes.values())


def _skills(home: Home, config: Config, root: Path) -> list[Finding]:
    privacy = Privacy(str(root))
    privacy.adopt(config.private, tuple)
    found, problems = find_recipes(home.config.parent, privacy)
    skills = sum(each.is_skill for each in found.values())
    summary = f"{counted(skills, 'skill')} and {counted(len(found) - skills, 'command')}"
    details = *problems, *filter(None, (each.unsupported for each in found.values()))
    finding = Finding("skills", "", "warning" if problems else "ok", summary, details)
    return [finding] if found or problems else []


def _telegram(config: Config) -> Finding:
    if not (settings := config.settings.telegram):
        return Finding("telegram", "", "ok", "not configured")
    try:
        Api(settings, TelegramTimeouts())  # It reads the token, and does not connect.
    except SaysoError as error:
        return Finding(
            "telegram", "", "warning", "configured, with no usable token", fix=str(error)
        )
    summary = f"configured for user {settings.user_id}, and {settings.token_env} is set"
    return Finding("telegram", "", "ok", summary, ("Telegram itself was not contacted.",))


async def _tool_servers(config: Config, root: Path) -> list[Finding]:
    launches = (Launch.configured(*entry, os.environ) for entry in config.settings.mcp.items())
    return await asyncio.gather(*(_tool_server(each, root, config.policy) for each in launches))


async def _tool_server(launch: Launch, root: Path, policy: Policy) -> Finding:
    if why := launch.why_blocked(policy):
        by = "local_only" if policy.local_only else "a policy"
        return Finding("mcp", launch.name, "ok", f"not declared local, so blocked by {by}", (why,))
    asks = (
        "declared local, and each call asks"
        if launch.local
        else "not declared local, so each call is an egress question"
    )
    try:
        if launch.fault:
            raise SaysoError(launch.fault)
        if launch.local:
            state = f"It answers, and has {counted(await _count_tools(launch, root), 'tool')}."
        elif launch.host:
            state = f"It is at {launch.host}, and its requests are logged. It was not contacted."
        else:
            state = f"Its program is {launch.argv(root)[0]}. It was not started."
    except (SaysoError, ValueError) as error:
        fix = f"{launch.advice}."
        return Finding("mcp", launch.name, "warning", asks, (f"It is left out: {error}.",), fix)
    return Finding("mcp", launch.name, "ok", asks, (state,))


async def _count_tools(launch: Launch, root: Path) -> int:
    server, problem = McpServer(launch), ""
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.run, root, os.environ)
        await server.settled.wait()
        problem = server.problem
        server.stop()
    if problem:
        raise SaysoError(problem)
    return len(server.tools)
