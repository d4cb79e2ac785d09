"""The prices and the provider's rule under which a workload runs, and the config that gives it its size."""

from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum

from benchmarks.cost.workloads import Job, Run, Workload
from warmcron.config.durations import format_duration
from warmcron.config.schedule import MAX_MODEL_CALLS, CachePolicy
from warmcron.runs.prompts import PREAMBLE
from warmcron.runs.tools.own_tools import DELEGATE, FINISH, READ_OUTPUT
from warmcron.simulator.server import Prices, Rules
from warmcron.simulator.tokens import BYTES_PER_TOKEN, count_block, text_of

READ_PRICES = tuple(map(Decimal, ("0.025", "0.05", "0.1")))
_INPUT_USD = Decimal(2)
_NO_CAP = 1_000_000
_DECLARED_TOOLS_TOKENS = 75  # the two tools below, without their descriptions
_OCCASION_TOKENS = 20  # the date that follows the prompt


class Refresh(StrEnum):
    """Which entries a read keeps alive. The provider does not say."""

    HIT_ONLY = "hit-only"
    EARLIER_TOO = "earlier-too"

    @property
    def rules(self) -> Rules:
        return Rules(hit_refreshes_earlier_entries=self is Refresh.EARLIER_TOO)


@dataclass(frozen=True)
class Setting:
    read_price: Decimal  # as a share of the input price
    refresh: Refresh

    @property
    def prices(self) -> Prices:
        shares = (1, 5, self.read_price, Decimal("1.25"), 2)
        return Prices(*(_INPUT_USD * share for share in shares))


def prompt_of(run: Run) -> str:
    """It is the first call's new input."""
    return text_of(max(run.calls[0].new_tokens - _OCCASION_TOKENS, 1), run.edition)


def prompt_of_job(job: Job) -> str:
    return prompt_of(replace(job.runs[0], edition=job.name))


def config_text(
    workload: Workload, run: Run, prices: Prices, policy: CachePolicy, *, batches: bool = False
) -> str:
    """Every limit is far away, so that none tells the planner how long a wait will be."""
    delegates = any(call.children for call in run.calls)
    own_tools = (FINISH, READ_OUTPUT, *[DELEGATE] * delegates)
    tools = _DECLARED_TOOLS_TOKENS + sum(count_block(tool.definition) for tool in own_tools)
    description = max(run.tool_tokens - tools, 1)
    preamble = len(PREAMBLE) // BYTES_PER_TOKEN
    shared = max(run.shared_tokens - preamble, 0)
    unused = run.tool_tokens + run.shared_tokens - (tools + description + preamble + shared)

    def schedule(number: int, own_tokens: int, keys: str) -> str:
        system = text_of(max(unused + own_tokens, 0), f"{run.edition}/{number}")
        return f'[schedules.job-{number}]\nsystem = "{system}"\n{keys}'

    periodic = f'every = "{workload.period_seconds}s"\noverlap = "queue"\nprompt = "{prompt_of(run)}"'
    schedules = [
        schedule(number, job.runs[0].own_tokens, _job_keys(job, batches=batches))
        for number, job in enumerate(workload.jobs)
    ] or [schedule(number, run.own_tokens, periodic) for number in range(workload.schedules)]
    return f"""
        [runtime]
        max_concurrent_runs = 1000
        max_model_calls = 10_000
        max_tool_calls = 40_000
        [budget]
        daily_usd = {_NO_CAP}
        monthly_usd = {_NO_CAP}
        [context]
        system = "{text_of(shared)}"
        [models.simulated]
        input_per_mtok = {prices.input}
        output_per_mtok = {prices.output}
        cache_read_per_mtok = {prices.cache_read}
        cache_write_per_mtok = {prices.cache_write_5m}
        cache_write_1h_per_mtok = {prices.cache_write_1h}
        context_window = 1_000_000
        min_cacheable_tokens = 512
        [tools.ask]
        description = "{text_of(description, run.edition)}"
        command = ["true"]
        parameters.id.type = "string"
        approval = true
        [tools.work]
        command = ["true"]
        parameters.id.type = "string"
        timeout = "24h"
        [defaults]
        model = "simulated"
        timezone = "UTC"
        tools = {["ask", "work", *[DELEGATE.name] * delegates]}
        max_tokens = 64_000
        limits.cost_usd = {_NO_CAP}
        cache.policy = "{policy}"
    """ + "\n".join(schedules)


def _job_keys(job: Job, *, batches: bool) -> str:
    """The limit on calls is the default, or the first multiple of it that no run of the job reaches."""
    calls = MAX_MODEL_CALLS * (max(len(run.calls) for run in job.runs) // MAX_MODEL_CALLS + 1)
    return f"""
        cron = "{job.cron}"
        prompt = "{prompt_of_job(job)}"
        ready_within = "{format_duration(job.ready_within) if batches else "off"}"
        limits.model_calls = {calls}
        limits.tool_calls = {4 * calls}
    """
