"""An endpoint's shortcomings, as `check` and `costs` print them."""

from warmcron.cli.screen import Screen
from warmcron.cli.text import local
from warmcron.views.endpoints import FEATURE_WORDS, EndpointView


def print_endpoint(out: Screen, shown: EndpointView) -> None:
    out.say((shown.model, "bold"), f" at {shown.address}", hang=2)
    if shown.lacks:
        out.field("  lacks", ", ".join(FEATURE_WORDS[each] for each in shown.lacks))
    for each in shown.failures:
        when = f"{each.assumption}, {local(each.failed_at)}: "
        out.field("  failed", (when, "yellow"), f"{each.detail} {each.consequence}")
        lapse = f"It is tried again from {local(each.lapses_at)}. " if each.lapses_at else ""
        out.field("", (f"{lapse}To test it now: {each.retest}", "dim"))
