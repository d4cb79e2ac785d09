"""One setting's results as a bar chart in SVG."""

from collections.abc import Iterator, Sequence
from html import escape
from math import ceil

from benchmarks.cost.measure import Result
from benchmarks.cost.report import over_floor

_SERIES = {"all 5m": "#b8bec6", "best of the five baselines": "#6e7781", "auto": "#d9480f"}
_LEFT, _TOP, _PLOT, _RIGHT = 150, 70, 520, 50
_BAR, _GROUP = 12, 48


def chart(results: Sequence[Result]) -> str:
    width, height = _LEFT + _PLOT + _RIGHT, _TOP + _GROUP * len(results) + 26
    setting = results[0].setting
    title = f"Simulated bill over the floor (reads at {setting.read_price}, refresh {setting.refresh})"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        f"<title>{title}</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="16" y="24" font-size="14" font-weight="bold">{title}</text>',
        *_legend(),
        *_plot(results),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _legend() -> Iterator[str]:
    x = _LEFT
    for name, colour in _SERIES.items():
        yield f'<rect x="{x}" y="40" width="10" height="10" fill="{colour}"/>'
        yield f'<text x="{x + 15}" y="49">{name}</text>'
        x += 40 + 6 * len(name)


def _plot(results: Sequence[Result]) -> Iterator[str]:
    groups = [(ratios[0], min(ratios[:-1]), ratios[-1]) for ratios in map(over_floor, results)]
    most, bottom = ceil(max(map(max, groups))), _TOP + _GROUP * len(results)
    for tick in range(most + 1):
        x = _LEFT + _PLOT * tick // most
        yield f'<path d="M{x} {_TOP - 6}V{bottom}" stroke="#e4e7eb"/>'
        yield f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{"floor" if tick == 1 else tick}</text>'
    for row, (result, group) in enumerate(zip(results, groups, strict=True)):
        top = _TOP + _GROUP * row
        yield f'<text x="{_LEFT - 8}" y="{top + 22}" text-anchor="end">{escape(result.workload)}</text>'
        for at, (ratio, colour) in enumerate(zip(group, _SERIES.values(), strict=True)):
            y, length = top + _BAR * at, round(_PLOT * ratio / most)
            yield f'<rect x="{_LEFT}" y="{y}" width="{length}" height="{_BAR - 1}" fill="{colour}"/>'
            yield f'<text x="{_LEFT + length + 4}" y="{y + 9}" font-size="10">{ratio:.2f}</text>'
