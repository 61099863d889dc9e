"""An example surface: each question is a file, which you rename to answer.

`ID.open` becomes `ID.yes` or `ID.no`. Once the question is decided, `ID.closed` says by whom.
"""

from pathlib import Path
from typing import Any

import anyio

from sayso import events as ev
from sayso.surfaces import Link, narrate, printable, question_facts, question_title


class FolderSurface:
    info = ev.SurfaceInfo("folder", local=False)

    def __init__(self, options: dict[str, Any]) -> None:
        self._folder = Path(options["path"]).expanduser()
        self._folder.mkdir(mode=0o700, exist_ok=True)

    async def run(self, link: Link) -> None:
        watches: dict[str, anyio.CancelScope] = {}
        async with anyio.create_task_group() as tasks:
            async for update in link.updates():
                match update:
                    case ev.Question(request):
                        facts = (f"{label}: {value}" for label, value in question_facts(request))
                        self._write(request.request, "open", question_title(request), *facts)
                        scope = watches[request.request] = anyio.CancelScope()
                        tasks.start_soon(self._watch, link, request.request, scope)
                    case ev.Record(event=ev.PermissionApproved() | ev.PermissionDenied() as end):
                        if scope := watches.pop(end.request, None):
                            scope.cancel()
                            for path in self._folder.glob(f"{end.request}.*"):
                                path.unlink(missing_ok=True)
                            self._write(end.request, "closed", narrate(end))
                    case _:
                        pass
            tasks.cancel_scope.cancel()

    async def _watch(self, link: Link, request: str, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                for suffix, approve in (("no", False), ("yes", True)):
                    if (self._folder / f"{request}.{suffix}").exists():
                        await link.send(ev.Answer(request, approve))
                        return
                await anyio.sleep(0.05)

    def _write(self, request: str, suffix: str, *lines: str) -> None:
        draft = self._folder / "draft"
        draft.write_text(printable("\n".join(lines)), encoding="utf-8")
        draft.rename(self._folder / f"{request}.{suffix}")
