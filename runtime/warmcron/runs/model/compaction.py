"""Decides when a long history is worth replacing by the model's own summary."""

from warmcron.runs.model import drafts, media_limits, sizing
from warmcron.runs.state import Run

_LEAST_HISTORY_SHARE = 0.3  # of the context; below this a summary frees too little
_LEAST_CALLS_LEFT = 3  # a run that is about to end cannot earn the summary's price back


def is_due(run: Run) -> bool:
    """Whether the next call should ask for a summary: the request is nearly full, and enough is history."""
    calls_left = run.model_call_limit - run.progress.model_calls
    if not run.calls or calls_left < _LEAST_CALLS_LEFT or run.awaits_server_tool:
        return False
    if media_limits.need_summary(run):
        return True
    new = drafts.uncut_results(run)
    if sizing.size_of(run, new).likely.prompt_tokens < drafts.crowded_at(run):
        return False
    history = sum(message.tokens_at_most for message in (*run.messages[1:], *new))
    return history >= _LEAST_HISTORY_SHARE * (history + run.plan.prefix_size + run.messages[0].size)
