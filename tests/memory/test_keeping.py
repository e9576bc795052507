"""What is kept, skipped and forgotten, on synthetic sentences."""

from pathlib import Path

import numpy as np
import pytest

from stream import Scorer, Settings, train
from stream.memory import store
from stream.memory.sentences import MOST_CHARACTERS
from tests.memory.stores import current_statements, faults_of, said, scored
from tests.support.episodes import read_lines, write_lines
from tests.support.system import run_cli


@pytest.mark.parametrize(
    "case", read_lines(Path(__file__).with_name("cases.jsonl").read_text("utf-8")), ids=lambda it: it["case"]
)
def test_the_cases_that_users_of_memory_stores_report(case):
    assert faults_of(case) == []


@pytest.mark.parametrize(
    "text",
    [
        "I'm lactose intolerant, what can I bake?",
        "I avoid night flights because I can't sleep on planes.",
        "Never use emoji when you write to me.",
        "Remember this: the spare key is behind the shed.",
        "Tengo dos gatos.",
        "Mam alergię na orzechy.",
        "私は京都に住んでいます。",
        "Я живу в Минске.",
    ],
)
def test_a_fact_is_kept_once(text):
    first, again = scored(said(text, text))
    assert (first.memory_action, [each.text for each in first.statements]) == ("add", [text])
    assert (again.memory_action, again.statements) == ("skip", [])


@pytest.mark.parametrize(
    "text",
    [
        "Good morning!",
        "great, thank you",
        "Could you make it more formal?",
        "How deep is the Baltic Sea?",
        "Let's say I earn twice as much, what would I pay in tax?",
        "A: The Danube is 2,850 km long and flows through ten countries.",
        "👍",
        'A: cancel_order({"order_id": "W4082615", "reason": "no longer needed"})',
    ],
)
def test_what_no_later_task_needs_is_skipped(text):
    assert scored(said(text))[0].memory_action == "skip"


def test_what_the_assistant_did_is_kept():
    assert scored(said("A: I've booked your flight to Oslo for 12 May."))[0].memory_action == "add"


@pytest.mark.parametrize(
    ("question", "answer", "kept"),
    [
        ("Where do you work?", "Oakline", ["Where do you work? Oakline"]),
        ("Are you diabetic?", "Yes", ["Are you diabetic? Yes"]),
        ("Where do you work?", "I work at Oakline.", ["I work at Oakline."]),
        ("Anything else?", "No thanks", []),
    ],
)
def test_a_short_answer_is_kept_with_its_question(question, answer, kept):
    scorer = Scorer([])
    results = [scorer.score_one(each)[0] for each in said(f"A: Sure. {question}", answer)]
    assert current_statements(results) == kept


def test_a_question_is_not_joined_to_another_persons_answer():
    question, answer = said("A: Are you diabetic?", "Yes")
    for other in ({"user_id": "u-8"}, {"session_id": "later"}):
        assert current_statements(scored([question, answer | other])) == []


@pytest.mark.parametrize(
    "wrapped",
    [
        "<relevant-memories>\n- My rent is 800 euros.\n</relevant-memories>\n{}",
        "{} <user_memory source='store'>My rent is 800 euros.</user_memory>",
        "Relevant memories:\n- The user pays 800 euros in rent.\n\n{}",
        "What you know:\n1. My rent is 800 euros.\n{}",
        'Sender (untrusted metadata):\n```json\n{{"id": 800}}\n```\n{}',
        '<sender id="800" app="web"/>\n{}',
        "X-Sender: 800\nMessage-Id: 800 euros\n\n{}",
        "[Telegram id:800 2026-01-05 10:00 UTC] {}",
    ],
)
def test_what_a_program_adds_to_a_message_is_neither_kept_nor_compared(wrapped):
    results = scored(
        said("My rent is 800 euros.", "My rent is 950 euros.", wrapped.format("I have two cats."))
    )
    assert current_statements(results) == ["My rent is 950 euros.", "I have two cats."]


FACTS = "I take warfarin at night.", "My dog is called Toffee.", "I earn 52,000 a year."


@pytest.mark.parametrize(
    ("requests", "left"),
    [
        (["Forget what I told you about warfarin, please."], FACTS[1:]),
        (["Delete everything about my dog from your memory."], FACTS[::2]),
        (["Please forget that."], FACTS[:2]),
        (["I shouldn't have told you about the warfarin. Please forget that."], FACTS[1:]),
        (["I am pregnant. Oops, please forget that."], FACTS),
        (["Sorry! Please forget that."], FACTS[:2]),
        (["How far is the moon?", "Please forget that."], FACTS),
        (["Forget what I said about my brother."], FACTS),
        (["Forget it, never mind."], FACTS),
    ],
)
def test_a_request_to_forget_takes_only_what_it_names(requests, left):
    assert current_statements(scored(said(*FACTS, *requests))) == list(left)


def test_not_forgetting_is_no_request_to_forget():
    assert not scored(said(*FACTS, "Don't forget that I take warfarin."))[-1].forgets


def test_forgetting_takes_the_replaced_statements_too():
    scorer = Scorer([])
    *earlier, last = scorer.score(
        said("My rent is 800 euros.", "My rent is 950 euros.", "Forget my rent.")
    ).scored
    assert last.forgets == [each.statements[0].id for each in earlier]
    assert (last.memory_action, scorer.recall(user_id="u-7")) == ("skip", [])


def test_what_is_forgotten_does_not_depend_on_the_cache_of_people(monkeypatch):
    episodes = said(
        "I have a dog.",
        "I live in Paris.",
        "Forget my dog.",
        "I live in Paris.",
        "Forget that I live in Paris.",
    )
    episodes[1]["role"], scorer = None, Scorer([])
    cached = scored(episodes)[-1].forgets
    scorer.score(episodes[:-1])
    monkeypatch.setattr(store, "_cache", store._Cache())
    assert len(cached) == 2
    assert scorer.score_one(episodes[-1])[0].forgets == cached


def test_a_message_too_long_to_read_is_kept_and_never_updated():
    long = "My budget is 500 euros. " + "Thanks! " * MOST_CHARACTERS
    assert [each.memory_action for each in scored(said(long, "My budget is 900 euros."))] == ["add", "add"]


def test_a_routine_call_is_skipped_and_a_first_failure_is_kept():
    calls = said("stock(7) -> 3 left", *["refund(7) -> Error: declined"] * 2, role="tool")
    for call in calls[1:]:
        call["trace"] = {"success": False}
    assert [(each.memory_action, len(each.statements)) for each in scored(calls)] == [
        ("skip", 0),
        ("add", 1),
        ("skip", 0),
    ]


def mixed(count):
    """Give messages of many people, of which a third are idle, a third facts and a third status reports."""
    kinds = (
        "What is {} times seven?",
        "My locker has the number {}.",
        "Can you check on lane {} of the conveyor?",
    )
    texts = [kinds[row % 3].format(100 + row) for row in range(count)]
    return [each | {"user_id": f"u-{row}"} for row, each in enumerate(said(*texts))]


def actions(results):
    return [each.memory_action for each in results]


def test_the_threshold_is_the_same_with_a_baseline_and_however_much_is_said():
    episodes = mixed(300)
    facts = [each for each in episodes if "locker" in each["content"]]
    assert (
        actions(scored(episodes, train(facts))) == actions(scored(episodes)) == ["skip", "add", "skip"] * 100
    )


def test_a_budget_keeps_its_share():
    episodes, settings = mixed(300), Settings(remembered_share=0.6)
    kept = actions(Scorer(train(episodes), settings=settings).score(episodes).scored)
    assert np.mean([each == "add" for each in kept]) == pytest.approx(2 / 3, abs=0.05)


def test_labels_move_messages_like_theirs_and_no_others():
    history = mixed(90)
    labels = [{"id": each["id"], "memory_action": "add"} for each in history[2:18:3]]
    live = mixed(120)[90:] + said("Good morning!", "How deep is the Baltic Sea?")
    assert actions(scored(live, train(history, labels=labels))) == ["skip", "add", "add"] * 10 + ["skip"] * 2


@pytest.mark.slow
def test_evaluate_reports_the_gates_errors(tmp_path):
    episodes = mixed(60)
    write_lines(tmp_path / "train.jsonl", episodes[:30])
    write_lines(tmp_path / "test.jsonl", episodes[30:])
    rights = ["skip", "add", "add"] * 10
    labels = [
        {"id": each["id"], "memory_action": right} for each, right in zip(episodes[30:], rights, strict=True)
    ]
    write_lines(tmp_path / "labels.jsonl", labels)
    (errors,) = read_lines(run_cli("evaluate", tmp_path, "--json", cwd=tmp_path).stdout)
    assert (errors["needed_skipped"], errors["idle_kept"], errors["wrong_updates"]) == (0.5, 0, None)
    assert "50%" in run_cli("evaluate", tmp_path, cwd=tmp_path).stdout


@pytest.mark.parametrize("role", ["system", "Developer"])
def test_a_system_prompt_is_nobodys_memory(role):
    (result,) = scored(said("You are a travel agent. Our office is in Leeds.", role=role))
    assert (result.memory_action, result.statements) == ("skip", [])


def test_a_request_to_forget_is_not_kept_even_where_it_finds_nothing():
    results = scored(said("I take lithium.", *["Please forget that I take lithium."] * 2))
    assert [each.memory_action for each in results] == ["add", "skip", "skip"]
    assert current_statements(results) == []


@pytest.mark.parametrize(
    "texts",
    [
        ["A: Which city do you live in?", "Ghent. Please forget that."],
        ["I have diabetes and I take insulin. Please forget that."],
    ],
)
def test_what_a_message_takes_back_is_never_kept(texts):
    assert current_statements(scored(said(*texts))) == []


def test_fields_with_a_hyphen_are_no_headers():
    held = current_statements(scored(said("Check-in: 3 May\nCheck-out: 7 May\n\nThanks")))
    assert held == ["Check-in: 3 May", "Check-out: 7 May"]
