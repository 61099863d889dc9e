"""One day's work, drawn from a seed: runs, undos and restores, and all that comes between."""

import json
import re
import shutil
from dataclasses import dataclass
from itertools import count
from random import Random

from support.machine.work.oracle import Claim, Oracle
from support.machine.work.person import Person
from support.machine.work.place import PATHS
from support.machine.work.process import Process
from support.model import call
from support.session import script

_NAMED = re.compile(r"perhaps you changed it: (.*?)\. `sayso undo`")
_WRITES = {
    "echo {line} > {path}": 3,
    "echo {line} >> {path}": 3,
    "sed -i '1i {line}' {path}": 3,
    "rm -f {path}": 3,
    "mv {other} {path}": 2,
    "rm -r src": 1,
}
"""Each with its weight."""


@dataclass(frozen=True)
class Setup:
    is_watched: bool = True
    is_sandboxed: bool = True
    fault: str = ""
    """One of the launcher's."""


class Day:
    def __init__(self, place, setup, seed, counts):
        self.place, self.setup, self.random, self._counts = place, setup, Random(seed), counts
        self.oracle = Oracle(place, counts)
        self.person = Person(place, self.oracle, self.random, self.note)
        self.lines = (f"agent-{number}" for number in count(1))
        self.has_a_session = False
        self.story = [f"seed {seed}, {setup}"]

    def live(self, commands):
        try:
            self._begin()
            Run(self).play()
            for _ in range(commands - 1):
                if self.chance(0.4):
                    self.person.act("between commands")
                match self.random.choice(["run", "run", "undo", "undo", "restore"]):
                    case "run":
                        Run(self).play()
                    case order:
                        Command(self).play(order)
            self.oracle.require_nothing_lost()
        except AssertionError as error:
            error.add_note("\n".join(self.story))
            raise
        self.note("days")

    def chance(self, odds):
        return self.random.random() < odds

    def draw_write(self):
        """A line of shell, and the files that it may change."""
        path, other = self.random.sample(PATHS, 2)
        [form] = self.random.choices([*_WRITES], [*_WRITES.values()])
        line = form.format(line=next(self.lines), path=path, other=other)
        return line, [each for each in PATHS if {each, each.partition("/")[0]} & {*line.split()}]

    def note(self, what, detail=""):
        self._counts[what] += 1
        self.story.append(f"{what} {detail}")

    def _begin(self):
        sessions = self.place.disks.get("sessions", self.place.user.data / "sessions")
        for path in (*self.place.root.iterdir(), *sessions.glob("*")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        (self.place.root / "node_modules").mkdir()
        self.person.set_up()


class Command:
    """One sayso process, and what befalls it at its stops."""

    def __init__(self, day):
        self.day, self.process = day, Process(day.place)
        self.pipes = {}
        """What to do when a shell waits at each."""
        self.written = []

    def play(self, *args):
        day, process = self.day, self.process
        day.note(f"sayso {args[0]}", args[1:])
        with process:
            process.start(day.setup.fault, *args)
            while stop := process.next_stop(*self.pipes):
                day.oracle.require_untouched(is_undo=args[0] == "undo")
                self.serve(stop)
            output = process.output
        day.place.make_room()
        day.story.append(f"  said: {output}")
        assert "Traceback" not in output
        day.oracle.require_untouched(is_undo=args[0] == "undo")
        day.oracle.named({path for names in _NAMED.findall(output) for path in names.split(", ")})
        return output

    def serve(self, stop):
        kind, moment = stop
        # At a swap, sayso has had its last look at the file, and the system call comes next.
        if kind in ("plan", "draft") and self.day.chance(0.25):
            self.day.person.act(moment, self.written)
        self.mishap(moment, 0.004 if kind == "store" else 0.06)
        self.process.let_write()

    def mishap(self, moment, odds):
        day = self.day
        if day.chance(0.3):
            day.place.make_room()
        if day.chance(odds):
            day.note(f"kill in: {moment}")
            self.process.kill()
        elif day.place.disks and day.chance(odds):
            disk = day.random.choice([*day.place.disks])
            day.note(f"full disk in: {moment}", disk)
            day.place.fill(disk, spare_blocks=day.random.choice([0, 0, 1, 8]))


class Run(Command):
    """`sayso run`, whose model, commands, job, check and cloud agent are all played from here."""

    def __init__(self, day, *, is_second=False):
        super().__init__(day)
        self._is_second, self._borrowed = is_second, {}
        self._command, self._engine, self._check, self._job = (
            self.process.pipe(name) for name in ("command", "engine", "check", "job")
        )
        self.pipes = {
            self._command: lambda: self._shell(self._command, "command", 0),
            self._check: lambda: self._shell(self._check, "check", self._check_status()),
            self._engine: self._work_in_place,
        }
        self._in_copy = dict(day.draw_write() for _ in range(3))
        """No pipe reaches into a copy, so the cloud agent's lines are drawn beforehand."""
        self._ends_next = set()
        self._steps_left, self._has_begun = day.random.randint(1, 3), False

    def play(self):
        day, flags = self.day, []
        local = self.process.model.agent()
        # With no sandbox each of a model's commands is a question, and here nobody is asked.
        if day.chance(0.1 if day.setup.is_sandboxed else 0.6):
            local = script(self._engine.read_on)
        if day.setup.is_sandboxed and day.chance(0.25):
            flags += ["--escalate"]
        status = 2 if day.chance(0.2) else 0
        cloud = script(f"{'; '.join(self._in_copy)}; exit {status}", egress="cloud", hosts=[])
        day.place.user.configure(
            agents={"local": local, "cloud": cloud},
            escalation_agent="cloud",
            rules=[{"task": "t"}],
            sandbox={"watch": day.setup.is_watched},
            tries=2,
            check_retries=0,
        )
        if day.chance(0.5):
            flags += ["--check", self._check.read_on]
        if not self._is_second and day.chance(0.3) and day.has_a_session:
            flags += ["--continue"]
        output = super().play("run", "Work.", "--task", "t", "--json", *flags)
        # From here on an undo may take back the second session's edits.
        day.oracle.exposed([p for p, c in self._borrowed.items() if day.oracle.claims.get(p) is c])
        result = next((json.loads(s) for s in output.splitlines() if s.startswith("{")), {})
        if not day.setup.is_watched:  # There no command's change has a known author.
            day.oracle.named(result.get("files_changed", ()))
        day.has_a_session |= bool(result)
        day.note(f"outcome: {result.get('outcome')}")
        return result

    def serve(self, stop):
        if stop == "model":
            self._meanwhile("model")
            if not self.process.has_ended:
                self.process.reply(self._reply())
        elif stop in self.pipes:
            self.pipes[stop]()
        elif stop == ("plan", "merge"):
            self._has_begun = True
            for line, paths in self._in_copy.items():
                self._aim("cloud", line, paths)
            self._meanwhile("cloud agent")
            self.process.let_write()
        else:
            super().serve(stop)

    def _reply(self):
        day, self._has_begun = self.day, True
        if not self._steps_left:
            self._steps_left = day.random.randint(1, 2)
            return call("escalate", reason="Too hard.") if day.chance(0.5) else "Done."
        self._steps_left -= 1
        [step] = day.random.choices(["file tool", "command", "job"], [3, 5, 1])
        if step == "file tool" or not day.setup.is_sandboxed:
            return self._file_tool()
        if step == "job" and not self._job.is_waiting():
            return call("shell", command=self._job.read_on, background=True)
        return call("shell", command=self._command.read_on)

    def _file_tool(self):
        path, line = self.day.random.choice(PATHS), next(self.day.lines)
        self._aim("file tool", line, [path])
        if (old := self.day.place.read(path)) and self.day.chance(0.7):
            first = old.decode().splitlines(keepends=True)[0]
            return call("edit_file", path=path, old=first, new=f"{line}\n{first}")
        return call("read_file", path=path), call("write_file", path=path, content=f"{line}\n")

    def _check_status(self):
        return int(not self._has_begun or self.day.chance(0.6))

    def _shell(self, pipe, who, status):
        """It writes, waits for what comes meanwhile, and then ends or writes again."""
        has_written = pipe in self._ends_next
        # Unwatched, nothing can save a version that both comes and goes within one command.
        if has_written or self.day.setup.is_watched:
            self._meanwhile(who)
        if self.process.has_ended:
            return
        if has_written and not (self.day.setup.is_watched and self.day.chance(0.35)):
            self._ends_next.remove(pipe)
            pipe.feed(f"exit {status}")
        else:
            self._ends_next.add(pipe)
            pipe.feed(f"{self._writes(who)}; {pipe.read_on}")

    def _work_in_place(self):
        self._has_begun = True
        self._shell(self._engine, "engine in place", self.day.random.choice([0, 2]))

    def _writes(self, who):
        line, paths = self.day.draw_write()
        self._aim(who, line, paths)
        return line

    def _aim(self, who, line, paths):
        self.day.note(f"write by: {who}", f"{line} {paths}")
        self.day.oracle.exposed(paths)
        self.written += paths

    def _meanwhile(self, moment):
        day = self.day
        if self._job.is_waiting() and day.chance(0.6):
            self._let_the_job_write()
        while day.chance(0.45):
            day.person.act(moment, self.written[-2:])
        if not self._is_second and day.chance(0.06):
            self._second_session()
        self.mishap(moment, 0.02)

    def _let_the_job_write(self):
        if self.day.setup.is_watched:
            line = self._writes("job")
        else:
            self._aim("job", line := "echo more >> job.log", [])
        self._job.feed(f"{line}; {self._job.read_on}")
        while self.process.next_stop(self._job) not in (self._job, None):
            self.process.let_write()

    def _second_session(self):
        """What it has done is owed the same as a save, for as long as this session runs."""
        day = self.day
        day.note("second session")
        before = b"".join(day.place.files().values()).splitlines()
        if Run(day, is_second=True).play().get("outcome") == "done":
            for path, content in day.place.files().items():
                new = [
                    s for s in content.splitlines() if s.startswith(b"agent") and s not in before
                ]
                if new and path not in day.oracle.claims:
                    day.oracle.claims[path] = self._borrowed[path] = Claim(new[0])
        day.note("back in the first session")
