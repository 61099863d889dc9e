"""What ends a grant, what a check may do, and who may approve."""

import math

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.core.consent import grants, network_policy
from sayso.core.consent.egress import why_ignored
from sayso.core.state.session import State

AGENTS = {"near": ev.AgentPolicy("openai", "local"), "far": ev.AgentPolicy("claude", "cloud")}
POLICY = ev.Policy(agents=AGENTS, primary="near", escalation="far", implicit=False)
NETWORKED = replace(POLICY, check_network=True)
ALL = ("near", "far")


def test_a_revoke_ends_one_agents_grants_or_all():
    assert grants.on_revoke(POLICY, "FAR") == ev.GrantsEnded(("far",), "revoked")
    assert grants.on_revoke(POLICY, None) == ev.GrantsEnded(ALL, "revoked")
    with pytest.raises(ev.SaysoError, match="The agents are near, far"):
        grants.on_revoke(POLICY, "other")


def test_a_reload_ends_the_yes_for_an_agent_that_moved_or_went():
    before, after = {"same": 1, "moved": 2, "gone": 3, "unasked": 4}, {"same": 1, "moved": 5}
    ended = grants.on_reload(["same", "moved", "gone"], before, after)
    assert ended == [ev.GrantsEnded(("moved", "gone"), "reload")]
    assert grants.on_reload(["same"], before, after) == []


def test_only_the_first_read_of_a_private_file_ends_grants():
    state = State(private_read={".env"})
    assert grants.on_private_read(POLICY, state, [".env"]) == []
    assert grants.on_private_read(POLICY, state, [".env", "a.key"]) == [
        ev.PrivateRead(("a.key",)),
        ev.GrantsEnded(ALL, "private"),
    ]


@pytest.mark.parametrize(
    ("limit", "more", "ends"),
    [(None, math.inf, False), (0.8, 0.09, False), (0.8, 0.1, True), (99, math.inf, True)],
)
def test_reaching_the_limit_on_cost_ends_every_grant(limit, more, ends):
    ended = grants.on_cost(replace(POLICY, max_cost_usd=limit), State(spent_usd=0.7), more)
    assert ended == [ev.GrantsEnded(ALL, "cost")] * ends


@pytest.mark.parametrize(
    ("policy", "is_own", "is_sandboxed", "trust"),
    [
        (NETWORKED, True, True, "run"),
        (POLICY, True, False, "warn"),
        (POLICY, False, True, "run"),
        (POLICY, False, False, "ask"),
        (NETWORKED, False, True, "ask"),
    ],
)
def test_a_repositorys_check_runs_unasked_only_when_confined(policy, is_own, is_sandboxed, trust):
    assert network_policy.trust(policy, is_own=is_own, is_sandboxed=is_sandboxed) == trust


def test_a_check_has_a_network_only_by_the_config_and_until_something_is_kept_back():
    def network(policy, **facts):
        return network_policy.network(policy, "near", State(**facts), is_measured=True)

    assert network(NETWORKED).authority == "config"
    assert network(POLICY) is None
    assert network(replace(NETWORKED, local_only=True)) is None
    assert isinstance(network(NETWORKED, private_read={".env"}), ev.Warned)
    assert isinstance(network(NETWORKED, ever_trimmed=True), ev.Warned)


def test_a_surface_that_may_not_approve_egress_may_approve_a_command():
    editor = ev.SurfaceInfo("acp", may_approve_egress=False)
    egress = ev.PermissionRequest(request="r", kind="egress", agent="far")
    assert why_ignored(editor, egress, 5000) == "not_allowed"
    assert why_ignored(editor, replace(egress, kind="shell"), 0) is None
    assert why_ignored(ev.SurfaceInfo("tui"), egress, 0) is None
