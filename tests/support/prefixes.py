"""The check that each request of a session extends the one before, so that its cached prefix holds."""

import json
from collections import defaultdict
from itertools import pairwise

from warmcron.store.records import Attempt, Event


def check_prefixes(exchanges, store):
    """Compare the bytes that the simulator received, session by session.

    The journal tells which session a reply's id belongs to, so a request without a reply is left out.
    A repeat extends the request that it repeats. A keep-alive must be the start of a call of its session.
    """
    answered = {each.message_id: each for each in exchanges if each.message_id and each.asked.raw}
    if len(answered) < 2:
        return
    attempts, rewrites = store.query(
        lambda tx: (tx.where(Attempt, order=["id"]), tx.find_by(Event, event="context.rewritten"))
    )
    positions = {(each.session_id, each.fields.get("epoch")): each.fields["position"] for each in rewrites}
    # A journal may be older than this simulator, and then holds some ids twice.
    newest = {each.message_id: each for each in attempts if each.session_id}
    calls, pings = defaultdict(list), defaultdict(list)
    for message_id, exchange in answered.items():
        if attempt := newest.get(message_id):
            (pings if exchange.is_ping else calls)[attempt.session_id].append((attempt.epoch, exchange))

    for session, sent in calls.items():
        for number, ((was, before), (epoch, after)) in enumerate(pairwise(sent), 2):
            place = f"Call {number} of session {session}"
            if epoch == was:
                _check_extends(before, after, place)
            else:
                changed = [positions.get((session, each + 1)) for each in range(was, epoch)]
                assert None not in changed, f"{place} follows a rewrite that the journal does not record."
                kept = min(*changed, len(before.asked.body["messages"]))
                assert _start(before, kept) == _start(after, kept), f"{place} changed more than its rewrite."
        for _, ping in pings[session]:
            is_known = any(_keeps_warm(ping, call) for _, call in sent)
            assert is_known, f"A keep-alive of {session} matches no call."


def _keeps_warm(ping, call):
    """Whether a keep-alive repeats the start of a call: its history, or only its tools and system text."""
    if any(place == "messages" for place, _ in markers(ping)):
        return cache_key(call).startswith(cache_key(ping))
    blocks = len(ping.asked.body.get("system", []))  # it may stop after the text that schedules share
    return _start(ping, 0, blocks) == _start(call, 0, blocks)


def _check_extends(before, after, place):
    old, new = cache_key(before), cache_key(after)
    if not new.startswith(old):
        at = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))
        near = slice(max(at - 80, 0), at + 80)
        raise AssertionError(f"{place} does not extend the last:\n was {old[near]}\n now {new[near]}")


def _start(exchange, messages, system=None):
    """A request's model and tools, with so many messages and system blocks, and without markers."""
    body = json.loads(cache_key(exchange) + b"]}")
    cut = {"system": body.get("system", [])[:system], "messages": body["messages"][:messages]}
    return json.dumps(body | cut)


def cache_key(exchange):
    """A request's bytes up to the end of its messages, without markers."""
    raw = exchange.asked.raw
    for marker in (
        b',"cache_control":{"type":"ephemeral"}',
        b',"cache_control":{"type":"ephemeral","ttl":"1h"}',
    ):
        raw = raw.replace(marker, b"")
    return raw[: raw.rindex(b'],"max_tokens"')]


def markers(exchange):
    """Where a request's markers stand, with their TTLs."""
    body = exchange.asked.body
    groups = [("tools", body.get("tools", [])), ("system", body.get("system", []))]
    groups += [("messages", message["content"]) for message in body["messages"]]
    return [
        (place, block["cache_control"].get("ttl", "5m"))
        for place, blocks in groups
        for block in blocks
        if "cache_control" in block
    ]
