import pytest
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from stream.embedding.valence import MAX_CHARACTERS, estimate_valence


@pytest.mark.parametrize("text", ["", "It works, GREAT news!", "Not good: the data is lost 😢", "café"])
def test_it_is_vaders_compound_score(text):
    assert estimate_valence(text) == SentimentIntensityAnalyzer().polarity_scores(text)["compound"]


@pytest.mark.parametrize("filler", ["x" * MAX_CHARACTERS, "🚗" * (MAX_CHARACTERS // 4)])
def test_text_past_the_bound_is_not_read(filler):
    assert estimate_valence(f"good {filler}" + " awful" * 100_000) == estimate_valence("good")
