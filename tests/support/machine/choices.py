"""What the machine draws from. A value is repeated to make it likelier."""

from dataclasses import replace

from hypothesis import strategies as st

from .authority import Setup, Site
from .world import ADDRESSES, SECRETS

NAMES = ["a", "b", "c", "claude"]


def one_of(*values):
    return st.sampled_from(values)


def rarely(value, otherwise, one_in=8):
    return one_of(*[otherwise] * (one_in - 1), value)


def _sites(*natures):
    return st.builds(Site, one_of(*natures), one_of(*ADDRESSES[:-1] * 3, ADDRESSES[-1]))


agents = one_of(*NAMES)
sites = _sites("cloud", "cloud", "cloud", "local", "loopback")
_PARTS = {
    "sites": st.fixed_dictionaries(
        {"a": _sites("local", "local", "loopback", "cloud"), "b": sites},
        optional={"c": sites, "claude": sites},
    ),
    "primary": one_of("a", "a", "a", "b"),
    "escalation": one_of(None, "b", "b", "c", "claude", "nosuch"),
    "asks": st.frozensets(agents, max_size=2),
    "denied": one_of(*[frozenset()] * 12, *(frozenset([name]) for name in NAMES)),
    "rule": st.lists(agents, min_size=1, max_size=4),
    "sticky": st.booleans(),
    "local_only": rarely(True, False, 30),
    "max_cost_usd": one_of(None, None, 0.25, 0.5),
    "impatient": rarely(True, False, 12),
    "consult": one_of(None, None, "b", "claude"),
    "check_network": one_of(True, True, False),
}
setups = st.builds(Setup, **_PARTS)
_TWO_CLOUDS = {"a": Site("cloud", "one-a"), "b": Site("cloud", "two-a")}
inquisitive_setups = setups.map(
    lambda setup: replace(
        setup, sites=_TWO_CLOUDS, asks=frozenset(NAMES), denied=frozenset(), local_only=False
    )
)
"""Nearly every turn starts with a question, so a fault in asking shows within a few steps."""


@st.composite
def moved(draw, setup, names):
    name = draw(one_of(*names))
    elsewhere = [address for address in ADDRESSES if address != setup.sites[name].address]
    site = replace(setup.sites[name], address=draw(one_of(*elsewhere)))
    return replace(setup, sites=setup.sites | {name: site})


@st.composite
def edited(draw, setup):
    """A config much like this one, so that a yes has a chance to outlive the edit."""
    match draw(one_of("move", "add", *_PARTS)):
        case "move":
            return draw(moved(setup, setup.sites))
        case "add":
            return replace(setup, sites=setup.sites | {"c": draw(sites)}, escalation="c")
        case part:
            return replace(setup, **{part: draw(_PARTS[part])})


targets = one_of(None, "escalation", "primary")
prompts = st.tuples(
    one_of("easy", "easy", "hard", "hard", "a prompt above the size threshold", "see @.env"),
    one_of(None, None, None, "escalation", "escalation", "primary"),
    one_of(None, "ruled", None, "ruled", "unruled"),
    rarely("check", None, 5) | rarely("ask", None, 5),
)
answers = one_of(True, True, True, True, False, None, "leave")
kinds_of_yes = one_of("all", "all", "all", "once", "advice")
limits = one_of("private_notes", "private_notes", "new_secret", "ask", "one_host", "local_only")
replies = one_of(
    *["done"] * 3, *["escalate"] * 3, "outage", "outage", "error", "notes.txt", *SECRETS
)
commands = one_of("fetch", "fetch", "fetch", "sneak", "upload")
