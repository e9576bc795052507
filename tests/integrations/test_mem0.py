import json

import httpx
import pytest

from stream import ApiScorer, Scorer
from stream.integrations.mem0 import GatedMem0
from stream.local.servers import free_port
from tests.ingest.recipes import recipes
from tests.integrations.offline_mem0 import mem0, offline_mem0

ALLERGY = "I am allergic to peanuts."


@pytest.fixture
def plain(tmp_path):
    return offline_mem0(tmp_path)


@pytest.fixture
def memory(plain):
    return GatedMem0(plain, Scorer([]))


def held(memory, user_id="ann"):
    return [each["memory"] for each in memory.get_all(filters={"user_id": user_id})["results"]]


def exchange(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def test_the_llm_is_asked_only_about_what_the_gate_passes(memory):
    system = {"role": "system", "content": "Be brief."}
    assert memory.add([system, *exchange("Hello!", "Hi, how can I help?")], user_id="ann") == {"results": []}
    added = memory.add(exchange(ALLERGY, "Thanks for telling me!"), user_id="ann", metadata={"from": "chat"})
    assert [each["event"] for each in added["results"]] == ["ADD"]
    memory.add(ALLERGY, user_id="ann")
    memory.add({"role": "user", "content": ALLERGY}, user_id="bob")
    assert memory.llm.asked == [f"user: {ALLERGY}\n"] * 2
    assert held(memory) == held(memory, "bob") == [ALLERGY]


def test_mem0_gets_the_question_of_a_short_answer_and_no_secret(memory):
    memory.add(exchange("Hello!", "Which city do you live in?"), user_id="ann")
    memory.add("Lisbon.", user_id="ann")
    memory.add("I bank with Monzo, and my card number is 4111 1111 1111 1111.", user_id="ann")
    answer, card = memory.llm.asked
    assert "city" in answer and "Lisbon" in answer
    assert "Monzo" in card and "4111 1111" not in card


def test_a_fact_passes_again_where_mem0_failed_or_deleted_it(plain, memory):
    plain.llm.is_down = True
    with pytest.raises(Exception, match="the LLM is down"):
        memory.add(ALLERGY, user_id="ann")
    plain.llm.is_down = plain.llm.extracts = False
    assert memory.add(ALLERGY, user_id="ann") == {"results": []}
    plain.llm.extracts = True
    for _ in range(2):
        memory.add(ALLERGY, user_id="ann")
        assert held(memory) == [ALLERGY]
        memory.delete_all(user_id="ann")


def test_a_short_answer_keeps_its_question_when_a_failed_add_is_tried_again(plain, memory):
    memory.add(exchange("Hello!", "Are you allergic to latex?"), user_id="ann")
    plain.llm.is_down = True
    with pytest.raises(Exception, match="the LLM is down"):
        memory.add("Yes", user_id="ann")
    plain.llm.is_down = False
    for _ in range(2):
        memory.add("Yes", user_id="ann")
    assert held(memory) == ["Are you allergic to latex? Yes"] and len(plain.llm.asked) == 1


def test_two_speakers_of_a_group_chat_may_say_the_same(memory):
    for name in ("ann", "ann", "bob"):
        memory.add({"role": "user", "name": name, "content": ALLERGY}, run_id="dinner")
    assert len(memory.llm.asked) == 2


def test_what_the_gate_cannot_judge_passes(plain, memory, caplog):
    memory.add("Hello!", user_id="ann", infer=False)
    assert held(memory) == ["Hello!"]
    with pytest.raises(Exception, match="user_id"):
        memory.add("Hello!")
    GatedMem0(plain, ApiScorer(f"http://127.0.0.1:{free_port()}")).add(
        "Thanks! 4111 1111 1111 1111", user_id="ann"
    )
    assert plain.llm.asked == ["user: Thanks! [secret]\n"] and "cannot reach the api" in caplog.text


async def test_an_async_memory(tmp_path):
    memory = GatedMem0(offline_mem0(tmp_path, mem0.AsyncMemory), Scorer([]))
    assert await memory.add("Hello!", user_id="ann") == {"results": []}
    assert (await memory.add(ALLERGY, user_id="ann"))["results"][0]["memory"] == ALLERGY


def test_the_hosted_client_with_its_options_as_an_object():
    from mem0.client.types import AddMemoryOptions

    posted = []

    def service(request):
        posted.extend(json.loads(request.content)["messages"] if request.content else [])
        return httpx.Response(200, json={"org_id": "o", "project_id": "p"})

    transport = httpx.Client(transport=httpx.MockTransport(service))
    memory = GatedMem0(mem0.MemoryClient("key", "http://127.0.0.1", transport), gate := Scorer([]))
    for text in ("Hello!", ALLERGY):
        memory.add(text, AddMemoryOptions(filters={"user_id": "ann"}))
    assert posted == exchange(ALLERGY) and gate.recall(user_id="ann")


def test_the_example_in_the_docs(plain, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mem0, "Memory", lambda: plain)
    exec(recipes("integrations.md")["mem0"][1], {})
    assert plain.llm.asked == [f"user: {ALLERGY}\n"]
