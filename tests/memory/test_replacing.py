"""What replaces what, on synthetic sentences."""

import json
from unicodedata import normalize

import pytest

from stream import Scorer, render_memories, train
from tests.memory.stores import DAY, current_statements, said, scored, whole_episodes
from tests.scoring.worlds import World
from tests.support.episodes import START, read_lines


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("My budget is 500 euros.", "My budget is 5,000 euros."),
        ("The meeting is on Monday.", "The meeting is on Thursday."),
        ("The meeting is at 3pm.", "The meeting was moved to 4:30pm."),
        ("The deadline is 2025-03-01.", "The deadline is 2025-04-15."),
        ("I live in New York.", "I moved to Berlin."),
        ("i live in paris", "i live in london now"),
        ("I have two kids.", "By the way, I have 3 kids."),
        ("My favorite color is blue.", "My favorite color is green."),
        ("The balance is 500 euros.", "The balance is -500 euros."),
        ("I work at Acme.", "I no longer work at Acme."),
        ("I don't eat meat.", "I eat meat."),
        ("Turn notifications on.", "Turn notifications off."),
        ("Dark mode is enabled.", "Dark mode is disabled."),
        ("I work as a teacher.", "I work as a nurse."),
        ("Use Python 3.10 here.", "Use Python 3.12 here."),
        ("Budget: 500", "Budget: 900"),
        ("The server runs on port 8080.", "The server runs on port 9090."),
        ("The meeting is in room 4.", "The meeting is in room 7."),
        ("I drive a sedan.", "I drive a truck now."),
        ("Send it by email.", "Send it by post instead."),
        ("I prefer window seats.", "I prefer aisle seats."),
    ],
)
def test_a_changed_fact_is_an_update_also_weeks_later(old, new):
    first, _, last = scored(said(old, "Which hotels are near the station?", new, step=10 * DAY))
    assert (last.memory_action, last.revises, last.key_moment) == ("update", "s0", True)
    assert last.statements[0].replaces == [first.statements[0].id]
    assert last.leading_signals[0] == "revision"


@pytest.mark.parametrize(
    ("new", "change"),
    [
        ("My budget is 5,000 euros.", "500 has changed to 5,000"),
        ("I raised my budget to 900.", "now it is “I raised my budget to 900”"),
    ],
)
def test_the_reason_names_the_change(new, change):
    last = scored(said("My budget is 500 euros.", new))[-1]
    assert last.reason == f"Expected “My budget is 500 euros” to hold, but {change}."


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I go hiking on Monday.", "I go swimming on Friday."),
        ("I have 2 cats.", "I have 3 dogs."),
        ("Please refund order 1234.", "Please refund order 5678."),
        ("Book the flight on May 12.", "Book the hotel on May 21."),
        ("My son is 5 years old.", "My daughter is 8 years old."),
        ("I live in Paris.", "My sister lives in Rome."),
        ("I am allergic to peanuts.", "I am not allergic to milk."),
        ("I visited Rome.", "I visited Oslo."),
        ("I am allergic to peanuts.", "I am allergic to shellfish."),
        ("My budget is 500 euros.", "The hotel costs 120 euros."),
        ("My trip is on May 12.", "My trip is on 12 May."),
        ("The call is at 3:30 pm.", "The call is at 15:30."),
        (
            "See https://shop.example/?q=Red+Shoes+9 for more.",
            "See https://shop.example/?q=Blue+Hat+7 for more.",
        ),
        ("I work at Acme.", "I don't work at Initech."),
        ("I am not available.", "I am unavailable."),
        ("What is the weather in Paris?", "What is the weather in Rome?"),
        ("My budget is 5,000.00 euros.", "My budget is 5k euros."),
        ("My budget is 500 euros.", "My budget is five hundred euros."),
        ("I ran 5 km on Monday.", "I ran 8 km on Tuesday."),
        ("I have a meeting at 3pm.", "I have another meeting at 5pm."),
        ("I prefer quiet hotels.", "I prefer direct flights."),
        ("I play guitar.", "I play piano."),
        ("I spent $9 on lunch.", "I spent $12 on lunch."),
        ("I live in Leeds.", "My brother moved to York."),
        ("My older son plays chess.", "My younger son plays chess."),
        ("Our staging server is in Frankfurt.", "Our production server is in Frankfurt."),
        ("I live in Leeds.", "I'd love to live in Kyoto someday."),
        ("I live in Leeds.", "Imagine I live in Kyoto."),
        ("My rent is 800 euros.", "Is my rent 900 euros?"),
        ("You work here, so can you see where Ann is?", "All that I hear now makes me angry with Ann."),
        ("My trip is in May.", "My trip is on May 12."),
        ("I can't give the gift card balance.", "I can't give the current total gift card balance."),
        ("I need the trip with code UM3OG5.", "I need the trip to New York."),
        ("Run the tests.", "Run the linter now."),
        ("Check the logs.", "Now check the metrics."),
    ],
)
def test_a_like_matter_that_is_added_replaces_nothing(old, new):
    assert not any(each.replaces for each in scored(said(old, new))[-1].statements)


def test_a_change_of_one_statement_leaves_the_rest_of_its_episode():
    results = scored(said("I live in Leeds and I am allergic to latex.", "I live in York now."))
    assert current_statements(results) == ["I am allergic to latex.", "I live in York now."]
    assert (results[1].memory_action, results[1].revises) == ("add", None)


def test_an_episode_is_updated_once_nothing_of_it_is_left():
    results = scored(
        said("I live in Leeds. My rent is 800 euros.", "I live in York now.", "My rent is 950 euros.")
    )
    assert whole_episodes(results) == ["I live in York now.", "My rent is 950 euros."]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I live in Leeds with my two cats.", "I moved to York."),
        ("I play tennis and chess.", "I don't play tennis anymore."),
        ("I work as a chef at the harbour hotel.", "I left the hotel and opened a bakery."),
        ("Mein Budget ist 500 Euro.", "Mein Budget ist 900 Euro."),
    ],
)
def test_a_doubt_is_a_conflict_and_both_stay(old, new):
    first, last = results = scored(said(old, new))
    (conflict,) = last.statements[0].conflicts
    assert (conflict.id, conflict.episode_id, conflict.text) == (first.statements[0].id, "s0", old)
    assert current_statements(results) == whole_episodes(results) == [old, new]


@pytest.mark.parametrize(
    ("old", "new", "is_found"),
    [
        ("I play guitar.", "I used to play guitar.", True),
        ("I am available on weekends.", "I am unavailable on weekends.", True),
        ("I live in Los Angeles.", "I live in LA.", True),
        ("I am unable to remove a passenger.", "I cannot remove a passenger.", True),
        # The model sees no order in the words that two statements share.
        ("We are 2 adults and 3 kids.", "We are 3 adults and 2 kids.", False),
        ("I have a dog but no cat.", "I have a cat but no dog.", False),
    ],
)
def test_where_the_model_is_unsure_the_new_statement_is_never_lost(old, new, is_found):
    (statement,) = scored(said(old, new))[-1].statements
    assert statement.text == new
    assert statement.replaces or statement.conflicts or not is_found


def test_an_old_fact_that_arrives_late_is_history():
    new, old = said("My desk is in room 12.", "My desk is in room 4.")
    scorer = Scorer([])
    results = scorer.score([new | {"created_at": START + 30 * DAY}, old]).scored
    assert current_statements(results) == ["My desk is in room 12."]
    assert [each.text for each in scorer.recall(user_id="u-7")] == ["My desk is in room 12."]


def test_plain_corrections_stand_out_where_history_has_many_doubtful_ones(shared_data):
    chats = read_lines((shared_data / "transcripts/airline.jsonl").read_text())
    baselines = train([chat | {"user_id": f"u-{row}"} for row, chat in enumerate(chats)])
    turns = said("My budget is 500 euros.", "My budget is 5000 euros.", embedding=None)
    assert scored(turns, baselines)[-1].key_moment


def test_a_short_reply_corrects_the_turn_before_it():
    assert scored(said("Book a table for 4 people.", "Actually, make that 6."))[-1].revises == "s0"


def test_reports_that_each_bring_in_a_new_subject_are_no_updates():
    reports = (f"A customer on the {plan} plan asks for a refund." for plan in ("Starter", "Team"))
    assert scored(said(*reports, role="assistant"))[-1].revises is None


def test_every_correction_revises_the_latest_value_and_a_restatement_is_skipped():
    results = scored(said(*(f"My budget is {amount} euros." for amount in (500, 900, 900, 500, 700, 800))))
    assert [each.revises for each in results] == [None, "s0", None, "s1", "s3", "s4"]
    assert [each.key_moment for each in results] == [False, True, False, True, True, True]
    assert results[2].memory_action == "skip"


@pytest.mark.parametrize(
    "other",
    [{"user_id": "u-8"}, {"user_id": None}, {"role": "assistant"}, {"agent_id": "b"}, {"tenant": "b"}],
)
def test_one_speaker_is_never_compared_with_another(other):
    first, second = said("My budget is 500 euros.", "My budget is 5000 euros.")
    assert scored([first, second | other])[-1].signals["revision"] == 0


def test_accents_give_one_result_however_they_are_encoded():
    composed, decomposed = (
        scored(said("I live in Zürich.", normalize(form, "I live in Zürich.")))[-1] for form in ("NFC", "NFD")
    )
    assert (decomposed.memory_action, decomposed.signals) == ("skip", composed.signals)


def test_a_question_does_not_stand_for_the_fact():
    assert scored(said("Is my budget 500 euros?", "My budget is 500 euros."))[-1].memory_action == "add"


def test_without_a_role_the_context_is_the_speaker():
    first, second = said("My budget is 500 euros.", "My budget is 5000 euros.", role=None, context="Ann")
    assert [scored([first, second | {"context": who}])[-1].revises for who in ("Ann", "Bo")] == ["s0", None]


@pytest.mark.parametrize("line", ["Processed {} rows", "The queue depth is {}"])
def test_a_log_whose_numbers_always_change_is_not_a_run_of_corrections(line):
    results = scored(said(*(line.format(100 + n) for n in range(30)), role=None, user_id=None))
    assert not any(each.revises or each.key_moment for each in results[3:])


def test_without_a_user_each_session_is_another_person():
    first, second = said("My rent is 731 euros.", "My rent is 950 euros.", user_id=None, session_id="a")
    same, other = (scored([first, second | {"session_id": each}])[-1] for each in "ab")
    assert (same.revises, other.revises, "731" in repr(other)) == ("s0", None, False)


def test_going_back_to_an_earlier_value_is_a_new_statement():
    results = scored(said(*(f"The meeting is on {day}." for day in ("Monday", "Thursday", "Monday"))))
    assert [each.revises for each in results] == [None, "s0", "s1"]
    assert len({each.statements[0].id for each in results}) == 3


@pytest.mark.parametrize("form", ["The meeting is on {}.", "My favorite day is {}."])
def test_statements_that_one_message_repeats_do_not_replace_each_other(form):
    first, second = form.format("Monday"), form.format("Thursday")
    results = scored(said(first, second, *[f"{first} {second}"] * 3))
    assert current_statements(results) == [second, first]
    assert [each.memory_action for each in results] == ["add", "update", "add", "skip", "skip"]
    assert not any(each.key_moment for each in results[2:])


def test_no_reason_quotes_one_user_to_another():
    world = World()
    history = [world.about(0, content=f"My secret number {n} is safe", user_id="u-1") for n in range(100)]
    own, other = (
        scored([world.stranger(content="My secret number is safe", user_id=user)], train(history))[0]
        for user in ("u-1", "u-2")
    )
    assert "secret" in own.reason
    assert other.reason == "Expected familiar content, but history has nothing close."


@pytest.mark.parametrize(
    ("given", "role", "user_id"),
    [
        ({"role": "Human", "user_id": 7}, "user", "7"),
        ({"role": "system", "user_id": ""}, None, None),
    ],
)
def test_role_and_user_id_are_carried(given, role, user_id):
    results = Scorer([]).score(said("Hello there", **given))
    assert {(each.role, each.user_id) for each in (*results.scored, *results.ticks)} == {(role, user_id)}


def test_rendered_memories_leave_out_what_was_revised():
    results = scored(said("Hello!", "My budget is 500 euros.", "My budget is 900 euros."))
    assert [line.split("] ")[1] for line in render_memories(results).splitlines() if "] " in line] == [
        "Hello!",
        "Key moment, surprise " + json.dumps(round(results[2].surprise, 2)),
    ]
    assert "Hello" not in render_memories(results, kept_only=True)
