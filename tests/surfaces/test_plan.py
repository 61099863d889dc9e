import json
from pathlib import Path

import msgspec

from sayso import events as ev
from sayso.surfaces.acp.transcript import AcpTranscript
from sayso.surfaces.tui.feed import Feed
from support.model import call


def planned(status):
    arguments = json.dumps({"steps": [{"step": "Fix it", "status": status}]})
    return ev.ToolStarted("local", status, "other", "plan", "", arguments)


def test_an_editor_gets_the_plan_and_no_tool_call():
    transcript = AcpTranscript(Path("/"))
    events = planned("pending"), ev.ToolFinished("pending", "ok")
    [update] = (update for event in events for update in transcript.show(event))
    assert json.loads(msgspec.json.encode(update)) == {
        "sessionUpdate": "plan",
        "entries": [{"content": "Fix it", "priority": "medium", "status": "pending"}],
    }


def test_the_tui_shows_the_latest_plan_and_folds_the_last():
    feed = Feed()
    for seq, status in enumerate(("in_progress", "completed")):
        feed.apply(ev.Record(seq=seq, at="", turn=1, event=planned(status)))
    assert [(item.text, item.detail) for item in feed.items] == [
        ("Plan, 0 of 1 done", "  [>] Fix it"),
        ("Plan, 1 of 1 done\n  [x] Fix it", ""),
    ]


def test_the_terminal_shows_the_plan(user, model):
    user.configure(agents={"local": model.agent()})
    model.script.append(call("plan", steps=["Fix it"]))
    assert "[ ] Fix it" in user.run("run", "go").stderr
