"""The filters and tests that the templates use."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from warmcron.config.names import file_of
from warmcron.delivery.markup import as_html
from warmcron.money import dollars
from warmcron.store.states import LIVE
from warmcron.views import wording
from warmcron.views.attempts import token_counts
from warmcron.views.attention import nearly_spent
from warmcron.views.charges import cost_shares, own, printed, questions_usd
from warmcron.views.comparison import changed_lines
from warmcron.views.wording import cap, counted, price, short, since, size, span, spelled_out

_OPENING_CHARS = 10_000
_SCREEN_CHARS, _SCREEN_LINES = 2000, 30


@pass_context
def local(context: Context, moment: datetime, pattern: str = "%a %d %b, %H:%M") -> str:
    return moment.astimezone(context["zone"]).strftime(pattern)


@pass_context
def dated(context: Context, moment: datetime) -> str:
    """Format a past time, with its year unless that is this one."""
    is_this_year = local(context, moment, "%Y") == local(context, context["now"], "%Y")
    return local(context, moment) if is_this_year else local(context, moment, "%d %b %Y, %H:%M")


@pass_context
def upcoming(context: Context, moment: datetime) -> str:
    """Format a coming time: by weekday within the next few days, and by date after them."""
    days = (moment - context["now"]).days
    return local(context, moment, "%a %H:%M" if days < 6 else "%d %b %H:%M" if days < 300 else "%d %b %Y")


@pass_context
def relative(context: Context, moment: datetime) -> str:
    seconds = (moment - context["now"]).total_seconds()
    if abs(seconds) < 60:
        return "in under a minute" if seconds > 0 else "just now"
    length = f"{abs(seconds) // 60:.0f}m" if abs(seconds) < 3600 else span(abs(seconds))
    return f"in {length}" if seconds > 0 else f"{length} ago"


def share(part: Decimal | float, whole: Decimal | float) -> str:
    """Format a fraction as a percentage of at most 100, for a length in a chart."""
    return f"{min(float(part) / float(whole), 1) * 100:.2f}%" if whole else "0%"


@pass_context
def gist(context: Context, text: str) -> str:
    return wording.gist(text, context["mask"])


@pass_context
def gist_of_error(context: Context, text: str) -> str:
    return wording.gist_of_error(text, context["mask"])


def opening(text: str) -> str:
    """The start of a text that is masked already."""
    return text[:_OPENING_CHARS]


def lengthy(text: str) -> bool:
    """Whether a text would push what follows it off the screen."""
    return len(text) > _SCREEN_CHARS or text.count("\n") > _SCREEN_LINES


@pass_context
def rendered(context: Context, report: str) -> Markup:
    return Markup(as_html(context["mask"](report)))


_BY_OWN_NAME: tuple[Callable[..., Any], ...] = (
    *(local, dated, upcoming, relative, since),  # times
    *(dollars, price, cap, share, size, counted),  # amounts
    *(token_counts, own, printed, cost_shares, questions_usd),  # an occurrence's bill
    *(gist, gist_of_error, opening, rendered, spelled_out, changed_lines, short, file_of),  # text
)
FILTERS: dict[str, Callable[..., Any]] = {
    "number": lambda count: f"{count:,}",
    "percent": lambda fraction: f"{fraction:.0%}",
    **{each.__name__: each for each in _BY_OWN_NAME},
}
TESTS: dict[str, Callable[..., bool]] = {
    "nearly_spent": nearly_spent,
    "lengthy": lengthy,
    "live": LIVE.__contains__,
}
