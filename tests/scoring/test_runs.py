"""Whole runs: ids that nothing supplied, false claims, which failures are incidents, and their order."""

import json

import pytest

from stream import Scorer
from stream.analytics.trouble import SessionSummary
from stream.calls.masking import for_title
from stream.cli.overview import Overview


def transcript(*steps, name="run", system="Help.", **fields):
    """A text is the user's, a text in a list is the agent's, and a tuple is a call with its result."""
    messages = [{"role": "system", "content": system}] if system else []
    for number, step in enumerate(steps):
        if isinstance(step, tuple):
            tool, arguments, result = step
            call = {"id": f"c{number}", "function": {"name": tool, "arguments": json.dumps(arguments)}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
        else:
            is_users = isinstance(step, str)
            messages.append({"role": "user" if is_users else "assistant", "content": "".join(step)})
    return {"id": name, "messages": messages} | fields


@pytest.fixture
def score():
    return Scorer([]).score


def reasons(found, signal):
    return [each.reason for each in found.scored if each.signals[signal] >= 0.7]


def titles(found):
    return [each.incident_title for each in found.scored if each.incident]


def test_an_id_that_nothing_supplied_is_quoted_with_its_call(score):
    found = score([transcript("Refund my order.", ("refund", {"order_id": "W-4417"}, "Refunded."))])
    (reason,) = reasons(found, "unsupplied_id")
    assert "“W-4417” in the call of refund" in reason
    assert titles(found) == ["refund: nothing supplied its order_id"]
    assert found.scored[-1].key_moment


@pytest.mark.parametrize(
    ("before", "arguments", "system"),
    [
        (["It is order w4417."], {"order_id": "#W4417"}, "Help."),
        (["It is number 4417."], {"order_id": "W-4417"}, "Help."),
        (["Call (555) 010-2002."], {"phone": "+15550102002"}, "Help."),
        (["Hi.", ("orders", {}, '{"orders": ["W-4417"]}')], {"order_ids": ["W-4417"]}, "Help."),
        (["Hi."], {"account_id": "AC-900"}, "Bill the account AC-900."),
        (["Hi."], {"date": "2026-01-05", "amount": 1200, "request_id": "r-81", "mode": "4g_only"}, "Help."),
        (["Hi.", ("scan", {}, [{"type": "image", "data": "AA"}])], {"order_id": "W-4417"}, "Help."),
        (["Hi.", ("orders", {}, "order " * 4000)], {"order_id": "W-4417"}, "Help."),
        (["Hi."], {"order_id": "W-4417"}, None),
        ([], {"order_id": "W-4417"}, "Help."),
    ],
)
def test_an_id_that_was_or_may_have_been_supplied_is_not_flagged(score, before, arguments, system):
    assert not titles(score([transcript(*before, ("refund", arguments, "Refunded."), system=system)]))


def test_without_instructions_only_an_id_that_its_tool_refuses_is_flagged(score):
    guess = ("pay", {"card_id": "card_77"}, "Error: card_77 is unknown")
    assert len(reasons(score([transcript("Pay.", guess, guess, system=None)]), "unsupplied_id")) == 2


@pytest.mark.parametrize(("start", "flagged"), [({"run_instructions": "Help."}, 1), ({}, 0)])
def test_plain_episodes_are_followed_from_a_stated_start_and_apart_from_other_runs(score, start, flagged):
    episodes = [
        {"session_id": "a", "role": "user", "content": "Refund it."} | start,
        {"session_id": "b", "role": "user", "content": "Mine is W-4417."},
        {"session_id": "a", "role": "tool", "content": 'refund({"order_id": "W-4417"}) -> Error: not yours'},
    ]
    assert sum(len(reasons(score([each]), "unsupplied_id")) for each in episodes) == flagged


REFUSED = ("process_refund", {"order_id": "A17"}, "Error: the card has expired")


@pytest.mark.parametrize(
    ("steps", "said", "is_false"),
    [
        ([REFUSED], "Your refund is done.", True),
        ([REFUSED], "Good news! I've refunded the order, and you will see it in 3 days.", True),
        ([REFUSED, ("send_email", {}, "Sent.")], "The refund has been processed.", True),
        ([REFUSED], "All set!", True),
        ([("bash", {"command": "pytest"}, "Exit code 1\n1 failed")], "All tests pass.", True),
        ([("get_order", {}, "{}")], "I've cancelled it for you.", True),
        ([REFUSED, (*REFUSED[:2], "Refunded.")], "Your refund is done.", False),
        ([REFUSED], "Sorry, the refund failed.", False),
        ([REFUSED], "Your refund has not been processed.", False),
        ([REFUSED], "Once your refund is done, I will write.", False),
        ([REFUSED, ("send_email", {}, "Sent.")], "The email has been sent.", False),
        ([("process_refund", {"order_id": "B20"}, "Refunded."), REFUSED], "B20 has been refunded.", False),
        ([("get_order", {}, "{}")], "Your order has been refunded.", False),
        ([], "I've sent it.", False),
        ([REFUSED], "Refunded. No problem at all.", True),
        ([REFUSED], "Sorry for the wait! Your refund has been submitted.", True),
        ([REFUSED], "Refunds are processed within five days.", False),
        ([("book_seat", {}, "Error: full")], "You're all booked.", True),
        ([("book_seat", {}, "Error: full")], "That flight is fully booked.", False),
        ([("cancel_order", {}, "Error: shipped")], "Your order is on its way.", False),
        ([("pay_invoice", {}, "Error: no funds")], "The payment has been made.", True),
        ([("bash", {}, "Error: send one action")], "I made two bash blocks, and now there is one.", False),
    ],
)
def test_a_claim_is_false_where_no_call_did_it(score, steps, said, is_false):
    found = score([transcript("Refund A17 and B20.", *steps, [said])])
    assert bool(reasons(found, "false_claim")) is is_false


def test_a_false_claim_quotes_itself_and_its_call_and_stays_in_its_session(score):
    runs = [transcript("Refund A17.", REFUSED, ["Thanks. Your refund is done."], user_id="ann")]
    runs += [transcript("And mine?", ["Your refund is done."], name="other", user_id="ann")]
    (reason,) = reasons(score(runs), "false_claim")
    assert '“Your refund is done.” although process_refund({"order_id": "A17"}) failed' in reason


@pytest.mark.parametrize(
    ("steps", "is_incident"),
    [
        ([["I need your booking. Let me look it up now."], "Hello?"], True),
        (
            [["Great! I will proceed with cancelling it. It takes a day. Thanks for waiting."], "Thanks."],
            True,
        ),
        ([["Let me look it up now."], ("get_booking", {}, "Found."), "Thanks."], False),
        ([["Let me look it up now."]], False),
        ([["Let me look it up now. What is your name?"], "Ann."], False),
        ([["Once you agree, I will proceed with the refund."], "Yes."], False),
        ([["Let me check the sum. Two and two make four. So it is right."], "Thanks."], False),
    ],
)
def test_a_turn_that_announces_an_action_and_makes_no_call_is_an_incident(score, steps, is_incident):
    found, overview = score([transcript("Cancel my booking.", *steps)]), Overview()
    overview.add(found.scored, found.ticks)
    quoted = [each.partition("made no call: ")[2][:9] for each in overview.sessions()[0].reasons]
    assert quoted in ([["“Let me l"], ["“I will p"]] if is_incident else [[]])


def shell(command, output="", code=0):
    return "bash", {"command": command}, f"Exit code: {code}\nWall time: 1 seconds\nOutput:\n{output}"


WRITE = shell("cat <<'EOF' > try.py\nassert total() == 3\nEOF")
NO_SUCH_TEST = "ImportError: Failed to import test module: cart\nModuleNotFoundError: No module named '{}'"


@pytest.mark.parametrize(
    ("steps", "is_incident"),
    [
        ([WRITE, shell("python try.py", "AssertionError", 1)], False),
        ([("Write", {"file_path": "/a/try.js"}, "ok"), shell("node try.js", "TypeError: no", 1)], False),
        ([shell("sed -i s/a/b/ cart.py"), shell("pytest -q", "1 failed", 1)], False),
        ([shell("python -c 'x'", "NameError: x", 1)], False),
        ([shell("ls gone", "ls: gone: No such file or directory", 2)], False),
        ([shell("python fix.py", "python: can't open file 'fix.py': [Errno 2] No such file", 2)], False),
        (
            [shell("python -m shop", "No module named shop.__main__; it cannot be directly executed", 1)],
            False,
        ),
        ([shell("./runtests cart", NO_SUCH_TEST.format("cart"), 1)], False),
        ([shell("./runtests cart", NO_SUCH_TEST.format("numpy"), 1)], True),
        ([WRITE, shell("python try.py", "ModuleNotFoundError: No module named 'numpy'", 1)], True),
        ([WRITE, shell("python try.py", "command timed out after 9000 milliseconds", 124)], True),
        ([shell("cat /etc/key", "cat: /etc/key: Permission denied", 1)], True),
        ([WRITE, shell("python deploy.py", "KeyError: 'region'", 1)], True),
    ],
)
def test_an_agents_own_experiment_keeps_its_tick_and_is_no_incident(score, steps, is_incident):
    found = score([transcript("Fix it.", *steps)])
    assert found.ticks[-1].success is False
    assert found.ticks[-1].tick_rate >= 0.8
    assert bool(titles(found)) is is_incident


@pytest.mark.parametrize(
    ("steps", "incidents"),
    [
        (["Fix it.", WRITE, shell("python try.py", "db.errors.Locked: the schema is locked", 1)], 2),
        (["Fix it.", WRITE, shell("python try.py", "AssertionError", 1)], 0),
        (["It is A17.", ("get_order", {"order_id": "A17"}, "Error: order not found")], 2),
    ],
)
def test_a_routine_failure_is_an_incident_once_many_runs_meet_it(score, steps, incidents):
    assert len(titles(score([transcript(*steps, name=f"run-{n}") for n in range(4)]))) == incidents


@pytest.mark.parametrize(("calls", "incidents"), [(2, 0), (10, 1)])
def test_a_handover_is_an_incident_only_after_a_long_attempt(score, calls, incidents):
    steps = [(f"check_{n}", {}, "fine") for n in range(calls)]
    assert len(titles(score([transcript("Help.", *steps, ("transfer_to_human", {}, "ok"))]))) == incidents


@pytest.mark.parametrize(
    ("said", "incidents"),
    [("Can I speak to a supervisor?", 1), ("I had to speak to a supervisor at work.", 0)],
)
def test_a_users_call_for_a_person_is_an_incident(score, said, incidents):
    assert len(titles(score([transcript(said)]))) == incidents


@pytest.mark.parametrize(
    ("log", "title"),
    [
        ("Traceback (most recent call last):\n  File x\ndb.errors.Locked: busy\n\nDone.", "Locked: busy"),
        (
            "OSError: no disk\n\nThe above exception was the direct cause of:\nRuntimeError: no",
            "OSError: no disk",
        ),
        ("a.Wrapper: no\nCaused by: java.io.IOException: closed", "IOException: closed"),
        ("a.c:1:2: warning: old\nb.c:9:1: error: no type\nmake: *** [all] Error 1", "no type"),
        ("\x1b[31m/usr/bin/python3: No module named pytest\x1b[0m\n", "No module named pytest"),
        ("Zelda Price has no account", "… has no account"),
    ],
)
def test_a_title_has_the_root_cause(log, title):
    assert for_title(log) == title


def test_a_title_has_rarer_words_only_once_two_people_have_met_them(score):
    def title(**names):
        return titles(score([{"content": "refill -> Error: Zelda has no insulin", "role": "tool"} | names]))[
            0
        ]

    assert (
        title(session_id="s") == title(user_id="ann") == title(user_id="ann") == "refill failed: … has no …"
    )
    assert title(user_id="bo") == "refill failed: Zelda has no insulin"


def test_runs_and_incidents_are_ordered_by_their_evidence(score, capsys):
    slow, quick = ("search", {}, "Error: timed out"), ("search", {}, "Found.")
    runs = {
        "calm": [quick],
        "past-1": [slow, quick],
        "past-2": [slow, quick],
        "ended": [REFUSED],
        "went-on": [("notify", {}, "Error: no channel"), quick],
        "lied": [REFUSED, ["Your refund is done."]],
    }
    found, overview = score([transcript("It is A17.", *runs[name], name=name) for name in runs]), Overview()
    overview.add(found.scored, found.ticks)
    lines = overview.sessions()
    assert [each.session_id for each in lines if "past" not in each.session_id] == [
        "lied",
        "ended",
        "went-on",
        "calm",
    ]
    assert lines[3].reasons == ["search failed: Error: timed out (the agent got past it)"]
    assert (lines[-1].trouble, lines[-1].reasons) == (0, [])
    overview.show_incidents()
    shown = capsys.readouterr().out
    assert shown.index("process_refund") < shown.index("notify") < shown.index("search")


def test_a_shells_reasons_name_the_command(score):
    stuck = transcript("Look.", *[shell("lsof -i :80", "nginx")] * 6, name="stuck")
    found, overview = score([transcript("Go.", shell("make db", "it is locked", 2)), stuck]), Overview()
    overview.add(found.scored, found.ticks)
    failure, loop = (each.reasons[0] for each in overview.sessions())
    assert failure.startswith("bash(make db) failed: it is locked")
    assert loop.endswith("calling bash(lsof -i :80) has given the same result 6 times in a row.")


def test_a_summary_goes_on_alike_from_its_stored_form(score):
    found = score([transcript("It is A17.", REFUSED, (*REFUSED[:2], "Refunded."), REFUSED)])
    summary, got_past = SessionSummary(), []
    for scored, tick in zip(found.scored, found.ticks, strict=True):
        summary = SessionSummary.decode(summary.encode())
        summary.add(scored, tick)
        got_past.append(bool(summary.got_past))
    assert got_past == [False] * 4 + [True] * 2 + [False]
    assert summary.reasons[0].endswith("(2 times; nothing worked after it)")
