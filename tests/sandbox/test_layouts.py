"""What needs no real sandbox. tests/real/test_sandbox.py has the rest."""

import os
import sys

import pytest

from sayso.privacy import Privacy
from sayso.sandbox import diagnose, seatbelt
from sayso.sandbox.planner import LayoutPlanner, SandboxRules
from sayso.sandbox.shell import Shell

COMMAND = "sandbox-exec" if sys.platform == "darwin" else "bwrap"


def shell_of(user, **env):
    sandbox_rules = SandboxRules(Privacy(str(user.project)), secret_names=frozenset({"MY_LLM"}))
    return Shell(user.project, user.env | env, sandbox_rules)


def impostor(folder, script):
    path = folder / COMMAND
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


async def test_no_sandbox_comes_with_a_fix(user):
    found = await diagnose()
    assert not found.available
    assert "not on the PATH" in found.problem
    assert found.fix
    assert not await shell_of(user).is_sandboxed()
    assert await shell_of(user).hide_private(["true"]) is None


@pytest.mark.parametrize(
    ("script", "why"), [("echo no namespaces >&2; exit 1", "no namespaces"), ("", "no reason")]
)
async def test_sandbox_that_does_not_start_is_none(user, script, why):
    impostor(user.bin, script)
    assert why in (await diagnose()).problem
    assert not await shell_of(user).is_sandboxed()


async def test_sandbox_that_starts_a_command_and_holds_nothing_is_none(user):
    impostor(
        user.bin, 'until [ "$1" = -- ] || [ "$1" = /usr/bin/env ]; do shift; done; shift; "$@"'
    )
    problem = (await diagnose()).problem
    assert "does not hide a private file and does not close the network" in problem
    assert not await shell_of(user).is_sandboxed()


@pytest.mark.parametrize("entry", ["", ".", "../bin", "{project}", "{home}/link", "{project}/out"])
async def test_sandbox_is_not_taken_from_a_place_that_a_repository_controls(user, entry):
    for folder in (user.project, user.bin):
        impostor(folder, f"echo started; : > {user.home}/ran")
    (user.home / "link").symlink_to(user.project)
    (user.project / "out").symlink_to(user.bin)
    assert not await shell_of(user, PATH=entry.format(**vars(user))).is_sandboxed()
    assert not (user.home / "ran").exists()
    assert await shell_of(user).is_sandboxed()


@pytest.mark.parametrize("is_removed", [False, True])
async def test_command_does_not_run_bare_when_the_sandbox_breaks(user, is_removed):
    shell, program = shell_of(user), impostor(user.bin, "echo started")
    assert await shell.is_sandboxed()
    impostor(user.bin, "echo broken >&2; exit 1")
    if is_removed:
        program.unlink()
    ran = await shell.run("touch ran", 30)
    assert ran.exit_code == 126
    assert "could not be started" in ran.output
    assert user.files() == {}


async def test_secrets_are_not_in_the_environment_even_with_no_sandbox(user):
    secret = ["MY_LLM", "OPENAI_API_KEY", "gh_token", "PGPASSWORD", "SSH_AUTH_SOCK", "DB_PASS"]
    plain = ["GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "GIT_CONFIG_KEY_0", "PYTHONPATH"]
    ran = await shell_of(user, **dict.fromkeys(secret + plain, "marked")).run("env", 30)
    lines = ran.output.splitlines()
    assert {line.partition("=")[0] for line in lines if line.endswith("=marked")} == set(plain)


def test_macos_profile_takes_paths_as_parameters_and_the_innermost_last(user):
    private = user.project.resolve() / '")(allow default).pem'
    private.touch()
    planner = LayoutPlanner(user.project, os.environ, SandboxRules(Privacy(str(user.project))))
    argv = seatbelt.command(user.bin / "sandbox-exec", planner.confine(network=False)[0])
    profile = argv[argv.index("-p") + 1]
    names = {value: name for name, _, value in (arg.partition("=") for arg in argv)}
    allowed = (
        f'(allow {seatbelt._READ} file-write* (subpath (param "{names[str(private.parent)]}")))'
    )
    denied = f'({seatbelt._HIDE} (subpath (param "{names[str(private)]}")))'
    assert profile.index(allowed) < profile.index(denied)
    assert "allow default" not in profile
    assert "allow network-outbound" not in profile
    assert "deny file-read*" not in profile
