import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sayso.config import load_config
from sayso.config.projects import add_rules, remove_rule
from sayso.config.toml import ConfigError
from sayso.events import ProjectRule

MAKE = ProjectRule("shell", "make test")
EVERY_KIND = (
    ProjectRule("shell", "sh -c 'echo \"é\\\\\"'"),
    ProjectRule("tool", "notes__add"),
    ProjectRule("port", "5432"),
    ProjectRule("folder", "/srv/Cache"),
    ProjectRule("read", "/srv/docs"),
    ProjectRule("write", "/srv/out"),
    ProjectRule("git"),
)


@pytest.fixture
def root(user):
    (folder := user.home / "My Shop.v2").mkdir()
    return folder


@pytest.fixture
def file(user):
    return user.data / "config.toml"


def rules(file, root):
    return load_config(file, root).project_rules


@pytest.mark.parametrize(
    "text",
    [
        "",
        "tries = 2 # mine",
        "# mine\r\n[sandbox]\r\nports = [1]\r\n",
        '[projects."/a"]\ngit = true # mine\n[sandbox]\nwatch = false\n[projects."/b"]\n',
        '[Projects."~/My Shop.v2/"] # mine\nCommands = []\n',
        'projects = { "/a" = { git = true } } # mine\n',
        'projects = { "~/My Shop.v2" = { ports = [] } } # mine\n',
    ],
)
def test_each_kind_of_rule_comes_back_and_goes_again(file, root, text):
    file.write_bytes(text.encode())
    for rule in (*EVERY_KIND, EVERY_KIND[0]):
        add_rules(file, root, [rule])
    assert rules(file, root) == EVERY_KIND
    for rule in EVERY_KIND:
        remove_rule(file, root, rule)
    assert (rules(file, root), "# mine" in file.read_text()) == ((), "# mine" in text)


def test_the_link_the_mode_and_the_comments_stay(user, file, root):
    (real := user.home / "dotfile.toml").write_text("# mine\ntries = 2\n")
    real.chmod(0o640)
    file.symlink_to(real)
    add_rules(file, root, [MAKE])
    table = f'[projects."{root}"]\ncommands = ["make test"]\n'
    assert real.read_text() == f"# mine\ntries = 2\n\n{table}"
    assert (file.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)


def test_rules_that_are_added_at_once_are_all_kept(file, root):
    wanted = {ProjectRule("port", str(port)) for port in range(1, 7)}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda rule: add_rules(file, root, [rule]), wanted))
    assert set(rules(file, root)) == wanted


def test_a_folder_is_removed_however_it_is_spelled(user, file, root):
    file.write_text(f'[projects."{root}"]\nreadable = ["~/notes/", "../notes", "/srv"]\n')
    remove_rule(file, root, ProjectRule("read", str(user.home / "notes")))
    assert rules(file, root) == (ProjectRule("read", "/srv"),)


@pytest.mark.parametrize(
    ("text", "scope"),
    [("[projects", "/srv"), ("projects = 5", "/srv"), ("", os.fsdecode(b"/\xff"))],
)
def test_what_would_not_load_is_not_written(file, root, text, scope):
    file.write_text(text)
    with pytest.raises(ConfigError, match=r"config\.toml"):
        add_rules(file, root, [ProjectRule("read", scope)])
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[projects.shop]", "must start with /"),
        ('[projects."/a"]\nport = [1]', "did you mean `ports`"),
        ('[projects."/a"]\nports = [0]', ">= 1"),
    ],
)
def test_a_mistake_is_named(file, root, text, why):
    file.write_text(text)
    with pytest.raises(ConfigError, match=why):
        rules(file, root)


def test_ports_join_the_sandboxs_and_folders_do_not(file, root):
    file.write_text(f'sandbox.ports = [1]\n[projects."{root}"]\nports = [2]\nwritable = ["/srv"]')
    sandbox = (config := load_config(file, root)).settings.sandbox
    assert (sandbox.ports, sandbox.writable) == ((1, 2), ())
    assert config.with_rules([]).settings.sandbox.ports == (1,)


def test_no_other_folder_and_no_repository_has_rules(user, file, root):
    add_rules(file, root, [MAKE])
    (root / "clone").mkdir()
    Path(".sayso.toml").write_text(f'[projects."{user.project}"]\ngit = true\n')
    assert rules(file, root / "clone") == rules(file, user.project) == ()
    assert "ignored projects" in str(load_config(file, user.project).warnings)
