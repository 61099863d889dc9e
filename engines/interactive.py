"""What Claude Code and Codex share when the person uses their own interface.

The program decides its own tool calls, so all that holds it is the sandbox and the relay.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final, TypeVar

from msgspec.structs import replace

from ..config.agents import ProgramAgent
from ..core.consent.egress import Grant
from ..core.handoff.brief import Brief, Handoff, partial_view_text
from ..core.own_interface import OwnInterface
from ..core.routing.endings import Done, Ending, Failed
from ..events import SaysoError
from ..sandbox.confinement import Confinement
from ..sandbox.job_control import follow_job
from ..sandbox.layout import HAS_NAMESPACES
from ..workspace.paths import real
from .agent_folder import moved
from .base import EngineTraits, Host, ProgramRequirements
from .program import ProgramEngine, Stderr

_A = TypeVar("_A", bound=ProgramAgent)
_OF_THE_TERMINAL: Final = """
    TERM TERMINFO* TERM_PROGRAM* COLORTERM COLORFGBG NO_COLOR FORCE_COLOR LC_TERMINAL* VTE_VERSION
    KONSOLE_VERSION KITTY_WINDOW_ID EDITOR VISUAL
"""
_ON_COPY: Final = (
    "[You work in a copy of the project, with no private or ignored files and no git history. "
    "It is kept in step with the user's files, and your commits are offered to them at the end.]"
)
_RESUMED: Final = (
    "any conversation that you resume (only of runs with this same view, "
    "but with the files that you added then)"
)
_TRAITS: Final = EngineTraits(is_live=True, is_interactive=True)


class InteractiveEngine(ProgramEngine[_A]):
    """Runs a program on the person's terminal, for as long as they like."""

    refused_options: Collection[str] = ()
    """The options by which the program would work somewhere else than in the sandbox's copy."""

    def __init__(self, name: str, agent: _A, root: Path, interface: OwnInterface) -> None:
        super().__init__(name, agent, root)
        self.interface, self.traits = interface, _TRAITS
        words = interface.arguments
        end = words.index("--") if "--" in words else len(words)
        self.options, self.operands = words[:end], words[end:]
        for option in (word.partition("=")[0] for word in self.options):
            if option in self.refused_options:
                raise SaysoError(
                    f"With {option}, {name} would work where sayso cannot follow it. Leave it out."
                )

    def with_common_requirements(self, own: ProgramRequirements) -> ProgramRequirements:
        obstacle = own.obstacle if HAS_NAMESPACES else "its own interface needs Linux's sandbox"
        variables = (*own.variables, *_OF_THE_TERMINAL.split())
        return super().with_common_requirements(
            replace(own, variables=variables, obstacle=obstacle)
        )

    def adds(self) -> tuple[str, ...]:
        return ("what you type", *super().adds(), "what your hooks and MCP servers say", _RESUMED)

    def compose(self, brief: Brief) -> Handoff:
        """All that sayso itself tells the model, which goes in the system prompt."""
        notes = [_ON_COPY] if brief.on_copy else []
        notes += [partial_view_text(brief)] if brief.only else []
        return Handoff(brief, "", 0).reworded("\n\n".join(notes))

    @abstractmethod
    def prepare(
        self, note: str, confinement: Confinement, env: Mapping[str, str], folder: Path
    ) -> tuple[Sequence[str], Mapping[str, str]]:
        """The program's arguments and environment. It can read the files put in `folder`."""

    async def run(self, grant: Grant, host: Host) -> Ending:
        assert host.confinement, "its plan is refused otherwise"
        # A conversation can be resumed only where nothing that it saw has been taken out of view.
        needs = host.confinement.requirements
        stand_ins = moved(needs.stand_ins, grant.handoff.brief.basis)
        with TemporaryDirectory(prefix="sayso-") as folder:
            needs = replace(needs, stand_ins=stand_ins, settings=(*needs.settings, real(folder)))
            host.confinement = replace(host.confinement, requirements=needs)
            env = self.variables(host.shell.environ)
            arguments, env = self.prepare(grant.handoff.text, host.confinement, env, real(folder))
            return await self._show(host, arguments, env)

    async def _show(self, host: Host, arguments: Sequence[str], env: Mapping[str, str]) -> Ending:
        interface = self.interface
        async with (
            interface.shown() as terminal,
            self.start(host, arguments, env, terminal=terminal) as process,
        ):
            with Stderr(process) as stderr:
                code = await follow_job(process, interface.suspend)
                # The program's own errors go to its terminal.
                if code and (said := await stderr.last_words()):
                    return Failed(f"{self.title} could not be started: {said}")
                interface.exit_code = code
        return Done()
