from tests.views.test_details import eventful_occurrence
from warmcron.views.charges import cost_shares, questions_usd


async def test_children_are_a_share_of_the_cost_and_later_questions_stand_apart(world):
    _, shown = await eventful_occurrence(world)
    _, child, question = shown.sessions
    shares = cost_shares(shown.attempts)
    assert shares.keys() >= {"children", "pings", "summaries"}
    assert all(shares.values())
    assert (shares["children"], questions_usd(shown.attempts)) == (child.cost_usd, question.cost_usd)
