import os
import random
from pathlib import Path

import pytest

from sayso.workspace.history import recording
from support.history import Rig, tree

pytestmark = pytest.mark.real

FOLDERS = ("src", "data", "data/deep")
COMMANDS = (
    *("mv {file} {new}", "mv {file} {other}", "mv {folder} {new}", "rm {file}", "rm -r {folder}"),
    *("cp -r {folder} {new}; rm -r {folder}", "cp {file} {new}", "chmod 600 {file}"),
    *("chmod 750 {folder}", "ln -s {file} {new}", "cd {folder} && rm *", "echo model > {new}"),
    *("echo model >> {file}", "echo model > {file}", "cp {file} {other}", "sed -i p {file}"),
    *("echo model >> {file}; mv {file} {new}; echo model > {new}", "mv {file} {new}; rm {new}"),
    *("mv {file} {new}; mv {other} {file}; mv {new} {other}", "chmod 600 {file}; rm {file}"),
    *("mv {file} {new}; echo model >> {new}", "mv {file} {new}; chmod 700 {new}"),
)


def files():
    paths = (path for path in Path().glob("*/**/*") if path.is_file() and not path.is_symlink())
    return sorted(paths)


def lines():
    return {line for path in files() for line in path.read_text().splitlines()} - {"model"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROLLBACKS", "60"))))
async def test_no_mix_of_commands_and_saves_loses_content(user, folder, monkeypatch, seed):
    monkeypatch.setattr(recording, "_SMALL_BYTES", 100)
    Path(".gitignore").write_text("data/\n")
    for name in FOLDERS:
        Path(name).mkdir(0o700)
        for size in (1, 60, 200):
            Path(f"{name}/f{size}").write_text(f"{name}{'.' * size}\n")
    rig, pick, has_person = Rig(user.project, folder), random.Random(seed), seed % 2
    before, original, changes = tree(), lines(), ()
    for step in range(6):
        if len(files()) < 2:
            break
        file, other = pick.sample(files(), 2)
        new = pick.choice(files()).with_name(f"new{step}")
        command = pick.choice(COMMANDS).format(file=file, other=other, new=new, folder=file.parent)
        print(command)
        changes += await rig.run(command)
        if has_person and files() and pick.random() < 0.5:
            with pick.choice(files()).open("a") as opened:
                print("The person adds to", opened.name)
                opened.write(f"person {step}\n")
            original.add(f"person {step}")

    present = lines()
    result = await rig.take_back(changes)
    assert lines() >= present
    if has_person:
        saved = {line for path in folder.glob("?" * 64) for line in path.read_text().splitlines()}
        assert lines() | (saved if result.kept else set()) >= original
    else:
        assert (result.kept, tree()) == ((), before)
