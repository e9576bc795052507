"""Masking, on made-up secrets. Keys are put together here, so that no scanner takes this file for a leak."""

import pytest

from stream import Scorer, Settings, train
from stream.memory.secrets import mask_text
from stream.schema.episode import Episode
from stream.scoring.baseline import encode_baselines
from stream.scoring.engine import Engine
from stream.scoring.score import replay_history
from tests.memory.stores import said
from tests.support.episodes import START, make_episodes

RANDOM = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hL3nR6"


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("My wifi password is {}.", "Bl4ck&Tan!x"),
        ("the password for my bank is {} btw", "sunshine"),
        ("I changed my password to {}, please note it", "hunter22"),
        ('Log in with password "{}" first', "open the door"),
        ("Use {} as the admin password", "Zx9!plum"),
        ("My passphrase is {}.", "tall green river stone"),
        ("my PIN is {} and I like tea", "4821"),
        ("Mein Passwort ist {}.", "Sonne#2024"),
        ("我的密码是{}", "abc12345"),
        ('login({{"user": "ann", "password": "{}"}}) -> ok', "pw-1"),
        ("export DB_PASSWORD={}", "s3cr3t"),
        ("postgres://ann:{}@db.example/shop", "s3cr3t"),
        ("Authorization: Bearer {}", RANDOM),
        ("apiKey: {}", RANDOM),
        ("use {} for the repo", "ghp" + "_" + RANDOM),
        ("it is {}.", "AKIA" + RANDOM.upper()[:16]),
        ("try {}", "sk" + "-ant-api03-" + RANDOM),
        ("cookie {};", "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0." + RANDOM),
        ("key:\n{}\nthanks", f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n-----END RSA PRIVATE KEY-----"),
        ("the wifi password is {}", "purple monkey dishwasher"),
        (
            "my wallet seed phrase is {}",
            "ripple lunar cactus velvet orbit maple tiger ladder ocean pencil radar walnut",
        ),
        ("The password for our shop's admin page is {}.", "Fake-Muffin-123"),
        ("my password's {}", "Fake-Muffin-123"),
        ("The wifi password here is {}, please remember it.", "examplesofa123"),
        ("The password I always use is {}", "examplesofa123"),
        ("My passphrase is {}.", "the quick brown fox"),
        ("password token: {}, thanks", RANDOM * 20),
        ("REDIS_AUTH={}", "9fk2LLq0zzA1"),
        ("I run curl -s -u deploy:{} https://ci.example.com/job", "Zt5pq88Lm"),
        ("I log in with mysql -u root -p{} shop", "R00tRul3z"),
        ("sshpass -p '{}' ssh box", "R00tRul3z"),
        ("the creds are jsmith / {}.", "Tulip#2290"),
        ("Pay with {} today", "5555-5555-5555-4444"),
        ("amex {}", "3782 822463 10005"),
        ("card {}.", "4242424242424242"),
    ],
)
def test_a_secret_is_masked_and_the_rest_stays(form, secret):
    assert mask_text(form.format(secret)) == form.format("[secret]") == mask_text(form.format("[secret]"))


@pytest.mark.parametrize(
    "text",
    [
        "Error: the password is incorrect.",
        "My password is too short, how do I reset it?",
        "The password is stored in the vault.",
        "My passphrase is too long to type.",
        "mysql -u root -p shop; mkdir -p build/cache; curl -u ann:$TOKEN host",
        "The login is at example.com/app2, and the credentials are read/write",
        "I forgot the password I gave to Alice.",
        "The login is localhost:8080. Last login: 10:45am",
        "docker run --name mysql -p3306:3306 mysql",
        "pin:" * 5000,
        "I forgot my password again.",
        "password = get_password(user)",
        "def login(password: str) -> Token:",
        "The token limit is 4096, and max_tokens=100000000",
        "Order 4111111111111112 and 1767225600000 shipped; call +1 202 555 0143",
        "call_aB3dE6gH9jK2mN5pQ8sT1vW4 returned task-scheduler-component-v2",
        "We are shipping to 10115, a pin is on the map",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert mask_text(text) == text


SECRET = "Bl4ck&Tan!x"
EPISODE = {
    "content": f"My password is {SECRET} and I use Postgres.",
    "metadata": {"login": [{"api_key": SECRET}]},
    "trace": {"success": False, "error_message": f"password={SECRET} was refused"},
}


def test_no_result_or_baseline_has_a_secret_unless_masking_is_off():
    episodes = [each | EPISODE for each in said(*"ab")]
    assert SECRET not in repr(Scorer([]).score(episodes))
    assert SECRET.encode() not in encode_baselines(train(episodes))
    assert SECRET in repr(Scorer([], settings=Settings(mask_secrets=False)).score(episodes))


def test_only_the_input_topic_has_a_secret(system):
    # They have no key, so most arrive away from home and are forwarded.
    episodes = [each | EPISODE | {"role": "user"} for each in make_episodes(12)]
    system.send(episodes, partition=0)
    system.start("worker")
    assert len(system.read(system.topics.scored, 12)) == 12
    for topic in ("scored", "ticks", "history", "forwarded", "memories"):
        records = system.read(getattr(system.topics, topic), 1)
        assert records and SECRET not in repr(records)


def test_both_halves_of_an_aws_key_are_masked():
    assert mask_text(f"keys: AKIA{RANDOM.upper()[:16]} / {RANDOM}x/Yz") == "keys: [secret] / [secret]"


@pytest.mark.parametrize(
    ("question", "answer", "shown"),
    [
        ("What's the password for the staging box?", "Otter!5581", "[secret]"),
        ("Can you give me your account PIN?", "Sure, it's 4821.", "Sure, it's [secret]."),
        ("Which password did you try?", "NotReal-Banana9", "[secret]"),
        ("Please enter your password:", "sunshine", "[secret]"),
        ("What is the wifi password?", "I don't know.", "I don't know."),
        ("When did you change your password?", "In 2024.", "In 2024."),
        ("Please enter your PIN", "4821?", "[secret]?"),
        ("What's the secret to your sourdough?", "Rye flour", "Rye flour"),
        ("What is your order number?", "QX7T2M", "QX7T2M"),
    ],
)
def test_an_answer_is_masked_where_the_question_asks_for_a_secret(question, answer, shown):
    episodes = said(f"A: {question}", answer)
    results = Scorer([]).score(episodes)
    assert results.scored[1].content == shown
    assert answer == shown or answer not in repr(results)
    assert Scorer([], settings=Settings(mask_secrets=False)).score(episodes).scored[1].content == answer


@pytest.mark.parametrize("remember_statements", [True, False])
def test_nothing_that_is_written_depends_on_a_secret_answer(remember_statements):
    settings = Settings(include_embedding=True, remember_statements=remember_statements)

    def written(answer):
        engine, states = Engine(settings), {}
        given = said("A: Please enter your password:", answer, "Did that work?", embedding=None)
        episodes = [engine.accept(Episode(**each), "", START) for each in given]
        engine.embed(episodes, {})
        outcome, replayed = engine.score(episodes, {}, states), {}
        replay_history(outcome.history, replayed)
        assert replayed == states
        return outcome, states

    # Only the first has a valence.
    assert written("sunshine") == written("drizzle")


def test_a_question_is_not_stored_where_statements_are_not():
    engine, states = Engine(Settings(remember_statements=False)), {}
    (given,) = said("A: What is the password of your Fastmail account?")
    engine.score([engine.accept(Episode(**given), "", START)], {}, states)
    assert states
    assert b"Fastmail" not in b"".join(filter(None, states.values()))
