import pytest

from warmcron.budget.registry import built_in_models
from warmcron.budget.usage import Tokens
from warmcron.cache.misses import Cause, Expectation, explain

MODEL = built_in_models()["claude-sonnet-5-5"]


@pytest.mark.parametrize(
    ("diagnosis", "cause"), [("messages_changed", Cause.CHANGED), ("unavailable", Cause.UNEXPLAINED)]
)
def test_the_providers_diagnostics_explain_what_the_journal_cannot(diagnosis, cause):
    miss = explain(Expectation(5000), Tokens(cache_write_5m=6000), MODEL, diagnosis)
    assert (miss.cause, miss.tokens) == (cause, 5000)
    assert diagnosis in miss.detail


def test_a_diagnosis_beside_a_full_read_is_no_miss():
    assert explain(Expectation(5000), Tokens(cache_read=4995), MODEL, "tools_changed") is None
