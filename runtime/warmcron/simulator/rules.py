"""What the simulated provider believes about its models and about the cache rules nobody has documented."""

from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class ModelFacts:
    min_cacheable_tokens: int = 512
    context_window: int = 1_000_000
    max_output_tokens: int = 128_000
    thinking_modes: Collection[str] = ("adaptive", "enabled", "disabled", "between_tools")
    thinking_when_omitted: str = "adaptive"
    effort_levels: Collection[str] = ("low", "medium", "high", "xhigh", "max")
    default_effort: str = "high"
    accepts_forced_tool_choice: bool = False
    takes_media: bool = True
    # A larger image is scaled down to these.
    image_tokens: int = 4784
    image_side: int = 2576


@dataclass(frozen=True)
class Rules:
    """Each default is the reading that costs the client more."""

    hit_refreshes_earlier_entries: bool = False
    marker_before_hit_creates_entry: bool = False
    short_marker_renews_hour: bool = False
    readable_at_message_start: bool = False
    thinking_change_keeps_prefix: bool = False
    mid_stream_error_is_billed: bool = True
    # No provider does this. It gives benchmarks the bill that no plan can beat.
    never_expire: bool = False
