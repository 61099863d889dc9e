"""Running the user's hooks, and logging what each answered."""

import time
from collections.abc import Sequence
from tempfile import NamedTemporaryFile
from typing import Any, Final

import anyio
import msgspec

from ..config.settings import HookSettings
from ..core.consent import hooks
from ..core.consent.hooks import EVENT_NAMES, HookAnswer
from ..core.consent.tool_policy import ToolCall
from ..events import HookPoint, HookRan, PermissionRequest
from ..workspace.process import Output, communicate, spawn
from .config import LiveConfig
from .journal import Journal
from .workspace import Workspace

_MODES: Final = {"edit": "acceptEdits", "plan": "plan", "review": "default"}


class Hooks:
    """The hooks of one session. Each answer is the first denial, or else all that was said."""

    def __init__(self, journal: Journal, workspace: Workspace, config: LiveConfig) -> None:
        self._journal, self._workspace, self._config = journal, workspace, config

    def at(self, on: HookPoint) -> list[HookSettings]:
        configured = self._config.current.settings.hooks
        return [hook for hook in configured if hook.on in (on, EVENT_NAMES[on])]

    async def on_prompt(self, prompt: str) -> HookAnswer:
        return await self._run("prompt", self.at("prompt"), prompt=prompt)

    async def on_tool(
        self, call: ToolCall, call_id: str, path: str | None, output: str | None = None
    ) -> HookAnswer:
        """Run the hooks before a call, or with its `output` those after it."""
        on, name = "before_tool" if output is None else "after_tool", hooks.claude_name(call)
        chosen = [hook for hook in self.at(on) if hooks.matches(hook.match, (name, call.tool))]
        if not chosen:
            return HookAnswer()
        facts = {"tool_name": name, "tool_input": hooks.claude_input(call, path)}
        result = {"stdout": output, "stderr": "", "filePath": path, "success": True}
        more = {} if output is None else {"tool_response": result}
        return await self._run(on, chosen, tool_use_id=call_id, **facts, **more)

    async def on_egress(self, about: PermissionRequest, text: str) -> HookAnswer:
        names = about.agent, about.destination or "", *about.hosts
        chosen = [hook for hook in self.at("before_egress") if hooks.matches(hook.match, names)]
        facts = {"destination": about.destination, "hosts": about.hosts, "files": about.files}
        return await self._run("before_egress", chosen, text=text, **facts)

    async def on_end(self, reply: str, *, is_repeat: bool = False) -> HookAnswer:
        if not (chosen := self.at("turn_end")):
            return HookAnswer()
        facts = {"last_assistant_message": reply, "stop_hook_active": is_repeat}
        with NamedTemporaryFile(suffix=".jsonl", buffering=0) as transcript:
            transcript.write(hooks.transcript_of(reply))
            return await self._run("turn_end", chosen, transcript_path=transcript.name, **facts)

    async def _run(self, on: HookPoint, chosen: Sequence[HookSettings], **facts: Any) -> HookAnswer:
        answers: list[HookAnswer] = []
        for hook in chosen:
            started = time.monotonic()
            exit_code, answer = await self._ask(on, hook, self._input(on, facts))
            took_ms = round((time.monotonic() - started) * 1000)
            await self._journal.commit(
                HookRan(
                    on, answer.outcome, exit_code, took_ms, hook.command, answer.said, answer.notice
                )
            )
            if answer.denies(on):
                return HookAnswer("denied", answer.said)
            answers.append(answer)
        said = "\n".join(each.said for each in answers if each.said and each.outcome != "failed")
        asks = any(each.outcome == "asked" for each in answers)
        return HookAnswer("asked" if asks else "passed", said)

    def _input(self, on: HookPoint, facts: dict[str, Any]) -> bytes:
        state = self._journal.state
        assert state.turn
        common = {
            "hook_event_name": EVENT_NAMES[on],
            "session_id": state.session,
            "transcript_path": "/dev/null",  # The log is no file of JSON lines.
            "cwd": str(self._workspace.root),
            "permission_mode": _MODES[state.turn.mode],
            "agent": state.turn.leg.agent,
        }
        return msgspec.json.encode(common | facts) + b"\n"

    async def _ask(
        self, on: HookPoint, hook: HookSettings, event: bytes
    ) -> tuple[int | None, HookAnswer]:
        root, stdout, stderr = self._workspace.root, Output(), Output()
        environ = {**self._workspace.shell.environ, "CLAUDE_PROJECT_DIR": str(root)}
        try:
            with anyio.fail_after(hook.timeout_s):
                async with spawn(["/bin/sh", "-c", hook.command], cwd=root, env=environ) as process:
                    exit_code = await communicate(process, event, stdout.add, stderr.add)
        except TimeoutError:
            return None, HookAnswer("failed", f"It took longer than {hook.timeout_s:g} seconds.")
        except OSError as error:
            return None, HookAnswer("failed", f"It could not be started: {error}.")
        return exit_code, hooks.answer_of(on, exit_code, stdout.text, stderr.text)
