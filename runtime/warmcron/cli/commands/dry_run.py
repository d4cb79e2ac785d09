"""`warmcron run --dry-run`."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import anyio

from warmcron.cli.invocation import Invocation
from warmcron.cli.screen import Screen
from warmcron.cli.toolbox import describe, open_toolbox
from warmcron.clock import Clock
from warmcron.config.schedule import CachePolicy, Schedule
from warmcron.money import dollars
from warmcron.runs import findings
from warmcron.runs.definition import Catalog, Definition
from warmcron.runs.start import survey
from warmcron.runs.validation import definition_with
from warmcron.sources.reader import Reader, Reading
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Tool
from warmcron.views.blocks import parts_of
from warmcron.views.previews import Preview, preview

_PLUMBING = ("stream", "stream_options", "diagnostics")  # the same in every request


def dry_run(
    cli: Invocation, catalog: Catalog, schedule: Schedule, inputs: Mapping[str, Any], shown_again: str | None
) -> None:
    definition = definition_with(catalog, schedule, inputs)
    if shown_again:  # a rerun reads no source
        toolset = definition.toolset.model_copy(update={"sources": ()})
        definition = definition.model_copy(update={"toolset": toolset})
    stored, last_success = (
        cli.store.query(partial(survey.history, schedule.id)) if cli.has_journal else ({}, "")
    )
    tools, readings = anyio.run(_read, catalog, definition, stored, last_success)

    def build(tx: Tx | None) -> Preview:
        left = findings.applied(tx, catalog) if tx else catalog
        return preview(tx, left, definition, tools, readings, Clock().now(), shown_again)

    shown = cli.store.query(build) if cli.has_journal else build(None)
    if cli.json:
        cli.emit(shown)
    else:
        _print(cli, shown, schedule, lacks_gate=bool(schedule.gate) and not shown_again)


async def _read(
    catalog: Catalog, definition: Definition, stored: dict[str, bytes], last_success: str
) -> tuple[Sequence[Tool], Sequence[Reading]]:
    """List the tools and read the sources."""
    async with open_toolbox(catalog) as toolbox:
        tools = await describe(toolbox, catalog, definition.toolset)
        reader = Reader(toolbox, definition.toolset, catalog.mask, survey.variables("", last_success))
        return tools, await reader.read_all(stored)


def _print(cli: Invocation, shown: Preview, schedule: Schedule, *, lacks_gate: bool) -> None:
    out = cli.out
    _print_request(out, shown.request)
    if shown.sources:
        _print_sources(out, shown)
    too_short = f"under the model's minimum of {shown.min_cacheable_tokens:,}"
    if shown.breakpoints:
        rows = [
            (each.place, each.ttl, f"~{each.tokens:,}", "" if each.cacheable else too_short)
            for each in shown.breakpoints
        ]
        out.table(("breakpoint", "ttl", "tokens", ""), rows, right={2})
    else:
        is_off = schedule.cache.policy is CachePolicy.OFF
        out.say(
            f"No breakpoints: {'the cache policy is off' if is_off else 'the provider caches by itself'}."
        )
    out.say()
    cap = f"limits.cost_usd = {dollars(shown.cap_usd)}"
    if shown.worst_case_usd is None:
        out.say((f"The run could do no work: {cap} cannot pay for the worst case of one call.", "red"))
    else:
        out.say(f"Worst case: {dollars(shown.worst_case_usd)} for this call; the whole run stops at {cap}.")
    gate = " The gate did not run; its output would be in the first message." if lacks_gate else ""
    out.say(f"Nothing was sent{', and nothing counts as seen' * bool(shown.sources)}.{gate}")


def _print_request(out: Screen, request: Mapping[str, Any]) -> None:
    """Print a request of either wire format: its text, its tools' names and its settings."""
    messages = ((each["role"], each["content"]) for each in request["messages"])
    for role, content in (("system", request.get("system")), *messages):
        if content:
            texts = [content] if isinstance(content, str) else [each.text for each in parts_of(content, {})]
            out.say((role, "bold"))
            out.block("\n\n".join(texts) + "\n")
    rest = {key: value for key, value in request.items() if key not in ("system", "messages", *_PLUMBING)}
    rest["tools"] = ", ".join(each.get("function", each)["name"] for each in rest.get("tools", ()))
    width = max(map(len, rest)) + 2
    for key, value in rest.items():
        out.field(key, value if isinstance(value, str) else json.dumps(value), width=width)
    out.say(("--json has the whole request, with each tool's schema.", "dim"))
    out.say()


def _print_sources(out: Screen, shown: Preview) -> None:
    for each in shown.sources:
        state = (f"cannot be read. {each.error}", "red") if each.error else (each.new or "nothing new", "")
        out.say((each.source, "bold"), ": ", state, hang=2)
    if not shown.would_call_model:
        out.say("With only_on_change, a run now would not call the model.")
    out.say()
