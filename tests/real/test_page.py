"""The exported page, in headless Chromium.

The page's policy lets no test script into it. So the tests open it unchanged in a frame, and work
its controls from the page around that.
"""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

from sayso import events as ev
from support.http import FakeServer
from support.story import eventful_log
from support.written import Written

pytestmark = pytest.mark.real

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
DRIVER = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function drive(page) {
  const all = (selector) => [...page.querySelectorAll(selector)];
  const shown = () => all(".event").filter((event) => event.checkVisibility());
  const set = (name, value) => {
    const control = page.forms.filters.elements[name];
    control.value = value;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  document.querySelector("pre").textContent = JSON.stringify((() => { STEPS })());
}
</script><iframe src="page.html" width="WIDTH" onload="drive(this.contentDocument)"></iframe>
"""


@pytest.fixture
def browse(user, tmp_path, pytestconfig, program):
    path = pytestconfig.outer_environ["PATH"]
    chromium = shutil.which("chromium", path=path)
    if not chromium:
        pytest.fail("chromium is not on the PATH. Install your system's package.", pytrace=False)

    def browse(steps, tamper=lambda page: page, width=1200, command="export last --format html"):
        page = user.run("replay", *command.split()).stdout
        (tmp_path / "page.html").write_text(tamper(page))
        driver = tmp_path / "driver.html"
        driver.write_text(DRIVER.replace("STEPS", steps).replace("WIDTH", str(width)))
        profile = f"--user-data-dir={tmp_path / 'profile'}"
        dom = subprocess.run(
            [chromium, *FLAGS, profile, "--dump-dom", driver.as_uri()],
            env={"HOME": str(user.home), "PATH": os.defpath},
            capture_output=True,
            text=True,
            timeout=60,
            check=True,
        ).stdout
        return json.loads(unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))

    return browse


def markup(listener):
    return (
        "<script>document.title = 'ran'</script>"
        f"<img src='{listener.origin}/image' onerror=\"document.title = 'ran'\">"
        f"<link rel='stylesheet' href='{listener.origin}/style'>"
    )


async def test_markup_in_a_prompt_stays_text_and_loads_nothing(user, cloud, browse):
    with FakeServer() as listener:
        await eventful_log(user, cloud, markup(listener), markup(listener))
        title, prompt, elements = browse(
            'return [page.title, all(".prompt")[0].textContent, all("script, img, link").length]'
        )
    assert title.startswith("sayso session")
    assert (prompt, elements, listener.requests) == (markup(listener), 1, [])


@pytest.mark.parametrize("policy", [True, False])
async def test_the_policy_alone_stops_markup(user, cloud, browse, policy):
    def tamper(page):
        page = page if policy else page.replace("Content-Security-Policy", "none")
        return page.replace("<main>", f"<main>{markup(listener)}")

    await eventful_log(user, cloud)
    with FakeServer() as listener:
        title = browse("return page.title", tamper)
    assert (title != "ran", not listener.requests) == (policy, policy)


async def test_filters_narrow_the_timeline_and_a_link_reveals_its_event(user, cloud, browse):
    await eventful_log(user, cloud)
    seen = browse("""
        const ids = () => shown().map((event) => Number(event.id.slice(1)));
        const seen = { all: ids() };
        set("type", "turn_started"); seen.type = ids();
        set("turn", "2"); seen.both = ids();
        set("type", ""); seen.turn = ids();
        set("turn", ""); set("text", "TO CENTS"); seen.text = ids();
        all("#ledger a")[0].click();
        seen.revealed = shown().filter((event) => event.open).map((event) => event.dataset.type);
        seen.colours = [".added", ".removed"].map((kind) => getComputedStyle(all(kind)[0]).color);
        return seen;
    """)
    events = user.events()
    assert seen["all"] == [event["seq"] for event in events]
    assert seen["type"] == [event["seq"] for event in events if event["type"] == "turn_started"]
    assert seen["both"] == seen["type"][1:]
    assert seen["turn"] == [event["seq"] for event in events if event["turn"] == 2]
    assert seen["text"] == [event["seq"] for event in events if "to cents" in json.dumps(event)]
    assert "egress_started" in seen["revealed"]
    assert len(set(seen["colours"])) == 2


async def test_the_requests_are_searched_for_a_text(user, cloud, browse):
    await eventful_log(user, cloud)
    steps = """return ["round(x, 2)", "Babbage"].map((text) => {
      const box = page.forms.search.elements.text;
      box.value = text;
      box.dispatchEvent(new Event("input", { bubbles: true }));
      return page.getElementById("found").value;
    });"""
    assert browse(steps) == ["Found in 1 of 2 requests.", "Not found."]


@pytest.mark.parametrize("command", ["export last --format html", "report"])
async def test_on_a_phone_no_cell_is_cut_off(user, cloud, browse, command):
    await eventful_log(user, cloud)
    edges = browse(
        'return all("td").map((cell) => cell.getBoundingClientRect().left + cell.scrollWidth)',
        width=390,
        command=command,
    )
    assert (len(edges) > 7, max(edges) <= 390) == (True, True)


def test_the_map_is_coloured_and_fits_a_phone(user, browse):
    (user.project / "sent.txt").write_text(line := "a line that went to a chat")
    (user.project / "kept.txt").write_text("one that did not")
    Written("aaaa", str(user.project)).add(0, ev.ChatSent("telegram", "chat.example", 9, line))
    steps = """return [
        page.documentElement.scrollWidth,
        all(".map rect").map((tile) => page.defaultView.getComputedStyle(tile).fill),
    ]"""
    width, fills = browse(steps, width=390, command="exposure --html")
    assert (width <= 390, len(set(fills))) == (True, 2)
