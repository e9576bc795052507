from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.messages import SystemMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph

from stream import ApiScorer, Scorer, SurpriseError
from stream.integrations.langgraph import MemoryMiddleware, MemoryNode
from stream.local.servers import free_port
from tests.ingest.recipes import recipes
from tests.integrations.agents import Assistant, FailingScorer, NotingModel

ALLERGY, OLD, NEW = (
    "I am allergic to peanuts.",
    "My budget is 500 euros.",
    "Actually, my budget is now 900 euros.",
)


def test_the_store_follows_the_gate_and_the_prompt_gets_the_memories():
    assistant = Assistant(Scorer([]))
    assert assistant.hear("Hello!") == "Be brief."
    for text in (f"{ALLERGY} {OLD}", "Thanks!", NEW, ALLERGY):
        assistant.hear(text)
    assert assistant.stored("ann") == [NEW, ALLERGY]
    lines = assistant.hear("Which allergies should the cook know of?", thread_id="later").splitlines()
    assert lines[:3] == ["Be brief.", "", "<memories>"] and lines[3].endswith(ALLERGY)
    assert OLD not in str(lines)
    assert "peanuts" not in assistant.hear("Which allergies?", user_id="ann@example.com")

    assert "peanuts" not in assistant.hear("Please forget that I am allergic to peanuts.")
    assert assistant.stored("ann") == [NEW]


def test_a_short_answer_is_stored_with_its_question():
    assistant = Assistant(Scorer([]))
    assistant.model.reply = "Which city do you live in?"
    assistant.hear("Hello!")
    assistant.hear("Lisbon.")
    (text,) = assistant.stored("ann")
    assert "Lisbon" in text and "city" in text


@pytest.mark.parametrize("fault", ["down", "late"])
def test_messages_pass_a_gate_that_is_down_and_are_gated_when_it_is_back(fault):
    gate = FailingScorer([])
    assistant = Assistant(gate)
    assistant.hear(OLD)
    gate.fault = fault
    assistant.hear(NEW, thread_id="next")
    assert NEW in assistant.hear("Thanks!", thread_id="third")
    assert assistant.stored("ann") == [NEW, OLD, "Thanks!"]
    gate.fault = None
    assert OLD not in assistant.hear("What was the budget?")
    assert assistant.stored("ann") == [NEW]


def test_a_short_answer_given_while_the_gate_is_down_keeps_its_question():
    assistant = Assistant(gate := FailingScorer([]))
    assistant.model.reply = "Are you allergic to latex?"
    assistant.hear("Hello!")
    gate.fault, assistant.model.reply = "down", "Okay."
    assistant.hear("Yes")
    gate.fault = None
    assistant.hear("Thanks!")
    assert assistant.stored("ann") == ["Are you allergic to latex? Yes"]


def test_after_a_long_outage_a_request_to_forget_follows_all_that_waited():
    assistant = Assistant(gate := FailingScorer([]))
    gate.fault = "down"
    for text in (*["Thanks!"] * 25, ALLERGY):
        assistant.hear(text)
    gate.fault = None
    assistant.hear("Please forget that I am allergic to peanuts.")
    assert "peanuts" not in assistant.hear("Hello!") and assistant.stored("ann") == []


def test_an_api_that_is_not_there_lets_the_message_through_with_its_secret_masked(caplog):
    assistant = Assistant(ApiScorer(f"http://127.0.0.1:{free_port()}"))
    assert ALLERGY in assistant.hear(f"{ALLERGY} My card is 4111 1111 1111 1111.")
    assert "4111 1111" not in str(assistant.stored("ann"))
    assert "surprise-stream up" in caplog.text


def test_a_message_that_the_gate_refuses_is_kept_and_holds_up_no_other():
    assistant, huge = Assistant(Scorer([])), "x " * 600_000
    assistant.hear(huge)
    assert ALLERGY in assistant.hear(ALLERGY)
    assert assistant.stored("ann") == [ALLERGY, huge]


def test_without_a_person_each_thread_has_its_own_memories():
    assistant = Assistant(Scorer([]))
    assert ALLERGY in assistant.hear(ALLERGY, user_id=None)
    assert assistant.hear("Which allergies?", user_id=None, thread_id="other") == "Be brief."
    with pytest.raises(SurpriseError, match="user_id"):
        create_agent(NotingModel(), middleware=[MemoryMiddleware(Scorer([]))]).invoke({"messages": "Hi"})


async def test_an_async_agent_with_a_context_and_blocks_of_content():
    @dataclass
    class Context:
        user_id: int

    model, gate = NotingModel(), Scorer([])
    system = SystemMessage([{"type": "text", "text": "Be brief."}])
    agent = create_agent(
        model, system_prompt=system, middleware=[MemoryMiddleware(gate)], context_schema=Context
    )
    said = {"role": "user", "content": [{"type": "text", "text": ALLERGY}]}
    assert list(await agent.ainvoke({"messages": [said]}, context=Context(0))) == ["messages"]
    assert [ALLERGY in block["text"] for block in model.prompts[0][0].content] == [False, True]
    assert [each.text for each in gate.recall(user_id=0)] == [ALLERGY]


def test_the_node_in_a_graph_of_ones_own():
    class State(MessagesState):
        memories: str

    graph = StateGraph(State).add_node("memory", MemoryNode(Scorer([]))).add_edge(START, "memory").compile()
    assert ALLERGY in graph.invoke({"messages": [("user", ALLERGY)]}, {"user_id": "ann"})["memories"]


def test_the_node_recalls_for_the_users_request_after_a_tools_result_too():
    class State(MessagesState):
        memories: str

    node = MemoryNode(Scorer([]), limit=1)
    graph = StateGraph(State).add_node("memory", node).add_edge(START, "memory").compile()
    graph.invoke({"messages": [("user", ALLERGY), ("user", OLD)]}, {"user_id": "ann"})
    for request, wanted in (("Which allergies?", ALLERGY), ("What budget?", OLD)):
        messages = [("user", request), ToolMessage("Done.", tool_call_id="1")]
        assert wanted in graph.invoke({"messages": messages}, {"user_id": "ann"})["memories"]


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, store = NotingModel(), Assistant(None).store
    exec(recipes("integrations.md")["LangGraph"][1], {"model": model, "store": store})
    assert [each.value["text"] for each in store.search(("memories", "u-7"))] == [ALLERGY]
    assert ALLERGY in model.prompts[0][0].content
