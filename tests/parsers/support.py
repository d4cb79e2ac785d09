"""Inputs that are made of a format's own pieces, and so get past a parser's first check."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
ODD = ("\0", "\n", "\r", "\t", " ", "\\", "%", "²", "٣", "İ", "\u2028", "\ufeff", "😀", "9" * 30)


def pieces(*own, most=12):
    return st.lists(st.sampled_from(own) | st.sampled_from(own + ODD), max_size=most).map("".join)


def json_of(keys, words, most=8):
    """Any JSON with these keys and strings."""
    leaves = st.sampled_from([*words, None, True, False, 0, 1, -1, 1.5, 10**30, "", [], {}])
    return st.recursive(
        leaves,
        lambda inner: st.dictionaries(st.sampled_from(keys), inner, max_size=4) | st.lists(inner, max_size=3),
        max_leaves=most,
    )


@st.composite
def damaged(draw, sound, values):
    """A copy of some JSON in which a few values are gone, or have been replaced."""
    places = []

    def copy(value):
        if isinstance(value, dict):
            value = {key: copy(each) for key, each in value.items()}
            places.extend((value, key) for key in value)
        elif isinstance(value, list):
            value = [copy(each) for each in value]
            places.extend((value, at) for at in range(len(value)))
        return value

    whole = copy(sound)
    for at in draw(st.lists(st.integers(0, len(places) - 1), min_size=1, max_size=3)):
        holder, key = places[at]
        if isinstance(holder, dict) and draw(st.booleans()):
            holder.pop(key, None)
        else:
            holder[key] = copy(draw(values))
    return whole
