"""A rig for each engine: the real program, and a loopback mock of its API that follows a script.

Each module here has a `class Rig`, a context manager made as `Rig(user, program)`, with:

- `agent`: its settings, for `user.configure`. It counts as cloud.
- `requests`: all that the mock got, and `received`: their bodies as one text.
- `will_say(text)`, `will_edit(path, old, new, then)` and `will_fail(status)`.
- `will_run(*commands)`, unless it has no shell, and `server`: the mock itself.
- `will_hang()`, which returns a `threading.Event` that is set once the request has arrived.
- `will_pry(path)`: the model tries each way that it has to read a file, then says "Done."
- `plant(origin)`: fills the project with every setting and hook by which the program could be
  sent to another origin, or made to run `touch hooked`.
- `resumes`: whether the engine resumes its own conversation.

Those with an interface of their own add `settle_in()`, which answers its first dialogs, `ready`, a
pattern for its empty prompt, and `resume`, the arguments that go on with the last conversation.

Each `will_*` replaces the script. Paths are relative to the project.
"""

from importlib import import_module

NAMES = ("claude", "codex", "aider", "opencode")


def meanwhile(rig, act):
    """Do something once the first request has arrived, and before it is answered."""
    respond = rig.server.respond

    def first(request):
        rig.server.respond = respond
        act()
        return respond(request)

    rig.server.respond = first


def rig_for(name, user, program):
    return import_module(f"{__name__}.{name}").Rig(user, program)
