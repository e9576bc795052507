"""Recall, corrections, MCP and the integrations against a running worker, reflector and api."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from stream import ApiScorer, Scorer, SurpriseError
from stream.integrations.mcp import ToolError, Tools, ToolsApi
from stream.integrations.mem0 import GatedMem0
from stream.local.servers import free_port
from tests.api.harness import system_with_lessons
from tests.integrations.agents import Assistant
from tests.integrations.offline_mem0 import offline_mem0
from tests.support.system import ROOT, TIMEOUT

TOKENS = {"default": "default-0123456789abcdef", "south": "south-0123456789abcdef"}
ALLERGY, OLD, NEW = (
    "I am allergic to peanuts.",
    "My budget is 500 euros.",
    "Actually, my budget is now 900 euros.",
)


@pytest.fixture(scope="module")
def api(kafka_address, redis_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with system_with_lessons(kafka_address, redis_url, folder, TOKENS) as (_, client):
        yield client


@pytest.fixture
def remote(api):
    return ApiScorer(api.url, token=TOKENS["default"], timeout=TIMEOUT)


def say(gate, user_id, *texts, **more):
    return [
        gate.score_one({"user_id": user_id, "role": "user", "content": text, **more})[0] for text in texts
    ]


def texts(api, path, **query):
    return [each["text"] for each in api.read(path, **query)["memories"]]


def test_the_api_recalls_as_the_library_does(api, remote):
    local, name = Scorer([]), "zoë/memories/.. ?"
    for gate in (local, remote):
        for day, text in enumerate((ALLERGY, OLD, "Thanks!", NEW, "I live in Porto."), 1):
            say(gate, name, text, id=day, created_at=f"2025-01-0{day}")
        say(gate, None, "I keep bees.", id="b", session_id="s", created_at="2025-01-01")
    for query in ({"q": "my allergies", "limit": 2}, {"history": True}, {"user_id": None, "session_id": "s"}):
        assert remote.recall(**{"user_id": name} | query) == local.recall(**{"user_id": name} | query) != []
    path = f"/users/{quote(name, safe='')}/memories"
    assert texts(api, path, q="budget", limit=1) == [NEW]
    assert texts(api, path, agent_id="other") == texts(api, "/users/nobody/memories") == []
    assert ApiScorer(api.url, token=TOKENS["south"]).recall(user_id=name) == []
    assert api.get(path, params={"tenant": "south"}).status_code == 403
    for bad in ({"limit": 0}, {"user_id": "bob"}, {"query": "budget"}):
        reply = api.get(path, params=bad)
        assert reply.status_code == 422 and next(iter(bad)) in reply.json()["detail"]


def test_a_person_corrects_their_memories_and_the_gate_goes_by_it(api, remote):
    allergy, old, new = (each.statements[0].id for each in say(remote, "bob", ALLERGY, OLD, NEW))
    path = "/users/bob/memories"
    assert api.delete(f"/users/eve/memories/{allergy}").status_code == 404
    assert api.delete(f"{path}/{allergy}").json()["status"] == "deleted"
    assert texts(api, path) == [NEW] and len(texts(api, path, history=True)) == 3
    assert api.read("/users", q="BO") == {"users": [{"user_id": "bob", "memories": 3}], "truncated": False}
    keys = [["default", "bob", id] for id in (allergy, old, new, "unknown")]
    assert api.post("/memories/statuses", json=keys).json()["statuses"] == [
        "deleted",
        "replaced",
        "current",
        None,
    ]
    assert api.post("/memories/statuses", json=keys * 300).status_code == 422
    for id in (allergy, old):
        assert api.post(f"{path}/{id}/restore").json()["status"] == "current"
    assert say(remote, "bob", OLD)[0].memory_action == "skip"

    for bad in (
        {"status": "gone"},
        {"text": "x"},
        {"status": "deleted", "replaced_by": old},
        {"replaced_by": new},
    ):
        assert api.patch(f"{path}/{new}", json=bad).status_code == 422
    assert api.patch(f"{path}/{new}", json={"replaced_by": "unknown"}).status_code == 404
    assert api.patch(f"{path}/{new}", json={"replaced_by": old}).json()["status"] == "replaced"
    assert api.patch(f"{path}/{old}", json={"replaced_by": new}).status_code == 409
    assert api.patch(f"{path}/{old}", json={}).json()["status"] == "current"
    assert sorted(texts(api, path)) == [ALLERGY, OLD]

    assert say(remote, "bob", "Please forget that I am allergic to peanuts.")[0].forgets == [allergy]
    assert ALLERGY not in texts(api, path, q="peanuts", history=True)
    assert api.post(f"{path}/{allergy}/restore").status_code == 404
    shown = api.read("/memory/episodes", user_id="bob")["episodes"]
    opened = [api.read("/memory/episodes/-", id=each["id"], user_id="bob") for each in shown]
    assert OLD in str(opened) and "peanut" not in str(opened)
    assert api.read("/memory/episodes", user_id="bob", q="peanuts")["episodes"] == []


def test_the_integrations_work_through_the_api(remote, tmp_path, caplog):
    assistant = Assistant(remote, agent_id="graph")
    for text in (OLD, "Thanks!", NEW):
        prompt = assistant.hear(text)
    assert assistant.stored("ann") == [NEW] and NEW in prompt and OLD not in prompt
    memory = GatedMem0(offline_mem0(tmp_path), remote)
    for text in ("Hello!", ALLERGY, ALLERGY):
        memory.add(text, user_id="cy")
    assert memory.llm.asked == [f"user: {ALLERGY}\n"]
    assert "The gate" not in caplog.text


@asynccontextmanager
async def mcp_tools(url, token, *flags):
    """Gives a function that calls a tool of `surprise-stream mcp`, and gives its reply or its error."""
    arguments = ["-m", "stream", "mcp", "--api", url, "--agent", "support/.", *flags]
    environment = {"PYTHONPATH": str(ROOT), "NO_PROXY": "*", "SURPRISE_MCP_TOKEN": token}
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment)
    async with stdio_client(server, sys.__stderr__) as streams, ClientSession(*streams) as session:
        await session.initialize()
        names = {tool.name for tool in (await session.list_tools()).tools}
        assert names - {"list_incidents"} == {"observe_episode", "recall_memories", "get_lessons"}
        assert ("list_incidents" in names) == ("--user" not in flags)

        async def call(name, **arguments):
            result = (await session.call_tool(name, arguments)).model_dump(by_alias=True)
            text = result["content"][0]["text"]
            return text if result["isError"] else json.loads(text)

        yield call


async def test_an_mcp_server_serves_only_whom_it_was_started_for(api):
    async with mcp_tools(api.url, TOKENS["south"], "--any-user") as call:
        old, new = [
            await call("observe_episode", content=each, role="user", user_id="u-7") for each in (OLD, NEW)
        ]
        assert new["statements"][0]["replaces"] == [old["statements"][0]["id"]]
        assert new["statements"][0]["conflicts"] == new["forgets"] == []
        assert [each["text"] for each in (await call("recall_memories", user_id="u-7"))["memories"]] == [NEW]
        await call("observe_episode", content=ALLERGY, role="user", session_id="private")

        error = "card declined for alice"
        failed = await call(
            "observe_episode", content=f"refund() -> {error}", error_message=error, user_id="u-7"
        )
        assert failed["reflection_depth"] == "deep"
        async with asyncio.timeout(TIMEOUT):
            while error not in str(await call("get_lessons", task="Refund it", user_id="u-7")):
                await asyncio.sleep(0.1)
        assert failed["incident"] in str(await call("list_incidents"))
        assert "date" in await call("list_incidents", date="someday")

    async with mcp_tools(api.url, TOKENS["south"], "--user", "u-8") as call:
        assert "alice" not in str(await call("get_lessons", task="Refund it", user_id="u-7"))
        assert await call("recall_memories", user_id="u-7", session_id="private") == {"memories": []}

    async with mcp_tools(api.url, TOKENS["south"]) as call:
        for tool in ("recall_memories", "get_lessons", "observe_episode"):
            assert "--any-user" in await call(tool, task="Refund it", content=OLD, user_id="u-7")
        assert "alice" not in str([await call("get_lessons", task="Refund it"), await call("list_incidents")])
        assert (
            await call("recall_memories")
            == await call("recall_memories", session_id="private")
            == {"memories": []}
        )
        for names in ({}, {"session_id": "private"}):
            await call("observe_episode", content="I live in Porto.", role="user", **names)
            assert len((await call("recall_memories", q="home", **names))["memories"]) == 1


async def test_an_error_names_the_fix(api):
    for client, words in (
        (ToolsApi(api.url, token="not-a-token"), "SURPRISE_MCP_TOKEN"),
        (ToolsApi(api.url, token=TOKENS["default"], tenant="south"), "this token is for 'default'"),
        (ToolsApi(f"http://me:hidden@127.0.0.1:{free_port()}"), "at http://127.*surprise-stream up"),
    ):
        with pytest.raises(ToolError, match=words):
            await Tools(client, "support").observe_episode("Hello")
    with pytest.raises(SurpriseError, match="`url` takes a URL"):
        ApiScorer("127.0.0.1:8000")
