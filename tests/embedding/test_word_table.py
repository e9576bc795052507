import re

from hypothesis import given, settings
from hypothesis import strategies as st

from stream.text import word_table
from stream.text.word_table import WordTable

# Words that share their first bytes, of lengths on both sides of each half of a key.
WORDS = st.builds(
    lambda length, end: b"a" * length + end, st.integers(0, 18), st.sampled_from([b"", b"\0", b"b", b"\xff"])
)
TEXTS = st.lists(WORDS | st.sampled_from([b" ", b",", b"\n"])).map(b"".join)


def spelled(word):
    return b"" if word == b"b" else word + b"|"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(TEXTS, max_size=5), max_size=4))
def test_it_reads_as_a_plain_split_does_whatever_it_read_before(batches):
    table = WordTable(spelled, "u1", alone=b",")
    for texts in batches:
        values, edges = table.read(texts).first(50)
        for row, text in enumerate(texts):
            expected = b"".join(map(spelled, re.findall(rb",|[^ \n,]+", text)))
            assert values[edges[row] : edges[row + 1]].tobytes() == expected[:50]


def test_words_that_share_a_slot_or_outgrow_the_table_keep_their_records(monkeypatch):
    monkeypatch.setattr(word_table, "_SLOTS", 64)
    monkeypatch.setattr(word_table, "_MOST_WORDS", 60)
    described = []
    table = WordTable(lambda word: described.append(word) or spelled(word), "u1")
    for start in (0, 10, 20, 60, 0):
        words = [b"w" * (number % 30) + b"%d" % number for number in range(start, start + 30)] * 2
        assert table.read([b" ".join(words)]).values.tobytes() == b"".join(map(spelled, words))
    # The table was full after the 60th word, and then started again.
    assert [described.count(word) for word in (b"0", b"60", b"w" * 29 + b"89")] == [2, 1, 2]
