"""Tokens, and what stands in for them on loopback."""

import json

import pytest

from stream.errors import SurpriseError
from stream.services.api.main import listen
from stream.settings import Settings, load_settings
from tests.api.harness import TOKENS, Api
from tests.formats.spans import TOOL, request_of
from tests.support.system import eventually

EPISODE = {"id": "shared-id", "agent_id": "a", "embedding": [1, 2, 3], "created_at": "2025-07-01T10:00:00Z"}
QUERIES = ["/memory/surprises", "/agents", "/agents/a/novelty"]


@pytest.fixture(scope="module")
def north(guarded):
    return Api(guarded, TOKENS["north"])


@pytest.fixture(scope="module")
def south(guarded):
    return Api(guarded, TOKENS["south"][1])


@pytest.mark.parametrize("token", [None, "not-one-of-the-tokens"])
def test_every_route_with_data_needs_a_known_token(guarded, token):
    stranger = Api(guarded, token)
    routes = stranger.get("/openapi.json").json()["paths"]
    statuses = {
        path: stranger.request(method, path.replace("{agent_id}", "a")).status_code
        for path, methods in routes.items()
        for method in methods
    }
    open_to_all = dict.fromkeys(["/healthz", "/readyz", "/metrics"], 200)
    assert statuses == dict.fromkeys(routes, 401) | open_to_all
    assert len(routes) >= 9


def test_a_token_reaches_only_its_own_tenant(north, south):
    assert north.post("/memory/action", json=EPISODE | {"content": "North's"}).json()["tenant"] == "north"
    assert north.day(date="2025-07-01")["total_episodes"] == 1
    assert north.read("/agents/a/novelty", tenant="north")["recent_ticks"] == 1
    assert south.day(date="2025-07-01")["total_episodes"] == 0
    assert south.read("/agents/a/novelty")["recent_ticks"] == 0
    assert south.read("/agents", date="2025-07-01")["agents"] == []

    label = {"id": "shared-id", "surprising": True}
    assert south.post("/memory/feedback", json=label).status_code == 404
    assert south.post("/memory/action", json=EPISODE | {"content": "South's"}).json()["content"] == "South's"
    assert south.post("/memory/feedback", json=label).json()["tenant"] == "south"


def test_naming_another_tenant_is_refused(south):
    chat = {"tenant": "north", "messages": [{"role": "user", "content": "Hello"}]}
    responses = [
        *(south.get(path, params={"tenant": "north"}) for path in QUERIES),
        south.post("/memory/action", json=EPISODE | {"tenant": "north"}),
        south.post("/memory/action", json=chat),
        south.post("/memory/action", json=request_of(TOOL | {"surprise.tenant": "north"})),
        south.post(
            "/memory/feedback", json={"id": "x", "agent_id": "a", "tenant": "north", "surprising": True}
        ),
    ]
    assert [each.status_code for each in responses] == [403] * len(responses)


def test_spans_take_their_tokens_tenant_and_no_other(south):
    reply = south.post("/v1/traces", json=request_of(TOOL | {"surprise.tenant": "north"})).json()
    assert reply["partialSuccess"]["rejectedSpans"] == "1"
    assert south.post("/v1/traces", json=request_of(TOOL | {"gen_ai.agent.id": "traced"})).json() == {}
    eventually(lambda: south.read("/agents/traced/novelty")["recent_ticks"])


def test_no_token_is_logged_or_shown(guarded, north):
    north.day()
    shown = guarded.log_path.read_text() + north.get("/metrics").text
    shown += Settings(api_tokens=TOKENS).model_dump_json() + repr(Settings(api_tokens=TOKENS))
    assert not any(token in shown for token in (TOKENS["north"], *TOKENS["south"]))


@pytest.mark.parametrize(
    "tokens",
    [
        {"north": "short"},
        {"north": "with a space in the middle"},
        {"north": []},
        {"north": "0123456789abcdef", "south": "0123456789abcdef"},
        {"0123456789abcdef": "north"},
    ],
)
def test_unfit_tokens_are_refused_without_being_shown(monkeypatch, tokens):
    monkeypatch.setenv("SURPRISE_API_TOKENS", json.dumps(tokens))
    with pytest.raises(SurpriseError, match="api_tokens") as refusal:
        load_settings()
    assert "0123456789" not in str(refusal.value)


def test_it_binds_loopback_and_refuses_more_without_tokens():
    with listen(Settings(api_port=0)) as listener:
        host, port = listener.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(SurpriseError, match="another api_port"):
            listen(Settings(api_port=port))
    with pytest.raises(SurpriseError, match="set api_tokens"):
        listen(Settings(api_host="0.0.0.0", api_port=0))


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example", "Origin": "http://other.example"},
    ],
)
def test_without_tokens_another_sites_page_is_refused(api, headers):
    assert api.post("/memory/action", json=EPISODE, headers=headers).status_code == 403
    assert api.get("/memory/surprises", headers=headers).status_code == 403


@pytest.mark.parametrize("host", ["localhost:8000", "[::1]:8000", "127.0.0.1"])
def test_its_own_page_is_answered_under_any_loopback_name(api, host):
    assert api.get("/memory/surprises", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200
