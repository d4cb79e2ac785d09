"""A model that spends all that each request allows, and never finishes by itself."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from decimal import Decimal
from typing import ClassVar

from benchmarks.crashes.bill import bill_of
from benchmarks.crashes.workloads.workload import SECONDS, Moment, Workload
from warmcron.simulator.script import Asked, Say, tool_use
from warmcron.store.transaction import Tx

_RUN_USD = Decimal("0.40")
# So that at any point of a run of any length, some schedule is near its cap.
_DAILY_USD = {f"spree-{usd}": Decimal(usd) for usd in (1, 4, 12)}


class Caps(Workload):
    jobs = ("spree",)
    moments = (Moment.SPENDING,)
    periods: ClassVar = dict(zip(_DAILY_USD, (timedelta(minutes=each) for each in (3, 7, 10)), strict=True))

    def config(self) -> str:
        return "".join(
            self.schedule(
                name, 'tools = ["look"]', f"limits = {{ cost_usd = {_RUN_USD}, daily_usd = {usd} }}"
            )
            for name, usd in _DAILY_USD.items()
        )

    async def answer(self, job: str, asked: Asked) -> Say:
        self.scene.notify(Moment.SPENDING)
        return Say(tool_use("look"), output_tokens=asked.body["max_tokens"], seconds=SECONDS)

    def checks(self, tx: Tx) -> dict[str, Iterable[str]]:
        return {"No run and no day is billed past its cap": self._excesses()}

    def _excesses(self) -> Iterator[str]:
        for name, cap in _DAILY_USD.items():
            runs, days = self._bills(name)
            yield from (f"${usd} for a run of {name}" for usd in runs if usd > _RUN_USD)
            yield from (f"${usd} for a day of {name}" for usd in days if usd > cap)

    def figures(self, tx: Tx) -> dict[str, object]:
        bills = {name: self._bills(name) for name in _DAILY_USD}
        dearest = max((usd for runs, _ in bills.values() for usd in runs), default=0)
        days = (f"${max(days, default=0):.2f} of ${_DAILY_USD[name]}" for name, (_, days) in bills.items())
        return {"dearest capped run": f"${dearest:.2f} of ${_RUN_USD}", "capped days": ", ".join(days)}

    def _bills(self, name: str) -> tuple[list[Decimal], list[Decimal]]:
        """The simulator's bill for each run of a schedule, and for each of its days."""
        runs, days = defaultdict[str, Decimal](Decimal), defaultdict[object, Decimal](Decimal)
        for each in self.scene.sim.exchanges:
            if f"Do the {name}." in each.asked.first_text:
                runs[each.asked.first_text] += bill_of(each)
                days[each.started_at.date()] += bill_of(each)
        return list(runs.values()), list(days.values())
