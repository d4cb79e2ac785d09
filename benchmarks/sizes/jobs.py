"""The jobs. Each takes a scale, which is 1 for its usual size and 10 for ten times that."""

import json
import random
from datetime import UTC, datetime

from benchmarks.media.__main__ import photograph
from benchmarks.sizes import samples
from benchmarks.sizes.meter import Meter
from tests.support.events import BEARER, HOOK, SECRET
from tests.support.media import opened, pdf
from tests.support.results import report
from tests.support.sinks import SmtpSink
from tests.support.site import Site
from warmcron.simulator.script import Say, tool_use


def sources(meter: Meter, scale: int) -> None:
    """20 and 200 sources"""
    count = 10 * scale
    with Site() as site:

        def publish(day: int) -> None:
            for n in range(count):
                site.pages[f"/feed{n}"] = samples.feed(n, range(3 * day, 3 * day + 30))
                site.pages[f"/page{n}"] = samples.page(n, day)

        publish(0)
        urls = [site.url + path for path in site.pages]
        meter.warmcron.schedule(f'sources = {urls}\nonly_on_change = true\ntools = ["fetch"]\n{site.allowed}')
        meter.start()
        meter.run("first sight")
        meter.run("no news", "skipped")
        publish(1)
        meter.run("news in each")
    meter.page("its page", "/occurrences/job")
    meter.command("`rerun --trial`", "rerun", "job", "--trial")
    meter.command("`compare`", "compare", "job")


def log(meter: Meter, scale: int) -> None:
    """A log of 100 MB and 1 GB"""
    path = meter.root / "app.log"
    samples.append_log(path, 100 * scale, 0)
    meter.warmcron.schedule('sources = [{ url = "file://app.log", match = "ERROR|FATAL" }]')
    meter.start()
    meter.run("first sight, with `match`")
    samples.append_log(path, 1, 1)
    meter.run("1 MB appended")
    samples.append_log(path, 1, 2)
    path.rename(meter.root / "app.log.1")
    samples.append_log(path, 1, 3)
    meter.run("rotated")


def seen(meter: Meter, scale: int) -> None:
    """A feed with 2,000 and 20,000 entries seen"""
    with Site() as site:
        meter.warmcron.schedule(f'sources = ["{site.url}/feed"]\n{site.allowed}')
        meter.start()
        for first in range(0, 2000 * scale, 2000):
            site.pages["/feed"] = samples.feed("news", range(first, first + 2000), length=10)
            meter.run("2,000 new entries")
        site.pages["/feed"] = samples.feed("news", range(2000 * scale - 45, 2000 * scale + 5), length=10)
        meter.run("5 new entries")


def images(meter: Meter, scale: int) -> None:
    """5 and 50 photographs"""
    count = 5 * scale
    (folder := meter.root / "workspaces/job").mkdir(parents=True)
    whole = opened(photograph(0))
    for number in range(count):
        whole.crop((number, 0, *whole.size)).save(folder / f"{number}.jpg", quality=92)
    meter.warmcron.schedule('tools = ["read_file"]\nlimits = { model_calls = 60, cost_usd = 20 }')
    turns = [Say(*(tool_use("read_file", path=f"{n + k}.jpg") for k in range(5))) for n in range(0, count, 5)]
    meter.warmcron.script(*turns, report())
    meter.start()
    meter.run("a run")
    meter.page("its page", "/occurrences/job")
    meter.command("`show --transcript`", "show", "job", "--transcript")


def document(meter: Meter, scale: int) -> None:
    """A PDF of 100 and 1,000 pages"""
    (folder := meter.root / "workspaces/job").mkdir(parents=True)
    (folder / "a.pdf").write_bytes(pdf(100 * scale, 40, samples.words(0, 12) + " {}"))
    meter.warmcron.schedule('tools = ["read_file"]\nlimits.cost_usd = 20')
    meter.warmcron.script(Say(tool_use("read_file", path="a.pdf", pages="41-60")), report())
    meter.start()
    meter.run("a run that reads 20")


def attachment(meter: Meter, scale: int) -> None:
    """An attachment of 2 and 20 MB"""
    (folder := meter.root / "workspaces/job").mkdir(parents=True)
    (folder / "file.bin").write_bytes(random.Random(0).randbytes(2_000_000 * scale))
    meter.warmcron.script(report(files=["file.bin"]))
    with SmtpSink() as mail:
        meter.warmcron.schedule(f'deliver = ["{mail.url}", "file://reports"]')
        meter.start()
        meter.run("to mail and a folder", "delivery.succeeded", 2)
    (occurrence,) = meter.request("GET", "/api/occurrences").json()
    meter.page("download", f"/api/occurrences/{occurrence['occurrence_id']}/files/file.bin")
    meter.command("`show --save`", "show", "job", "--save", "saved")


def sandbox(meter: Meter, scale: int) -> None:
    """A sandbox with 500 and 5,000 files"""
    for number in range(500 * scale):
        meter.warmcron.write(f"workspaces/job/src/{number % 50}/{number}.txt", samples.words(number, 100))
    meter.warmcron.schedule('tools = ["shell"]\nsandbox = true')
    lines = ["grep -rl lambda src | wc -l", "tar cf src.tar src", "mkdir copy && tar xf src.tar -C copy"]
    meter.warmcron.script(*(Say(tool_use("shell", command=line)) for line in lines), report())
    meter.start()
    meter.run("search, pack and unpack")


def events(meter: Meter, scale: int) -> None:
    """20 and 200 webhook events"""
    count = 20 * scale
    meter.warmcron.environ["HOOK_SECRET"] = SECRET
    meter.warmcron.schedule(when=HOOK)
    meter.warmcron.schedule(name="follower", when='after = "job"')
    meter.start()
    meter.request("POST", "/api/schedules/job/pause")
    with meter.step("taken in"):
        for number in range(count):
            body = json.dumps({"text": samples.words(number, 3000)})
            meter.request("POST", "/hooks/job", content=body, headers=BEARER)
    with meter.step("run, each with a follower"), meter.awaiting("succeeded", 2 * count):
        meter.request("POST", "/api/schedules/job/resume")
    meter.page("advice", "/api/advice")


def batches(meter: Meter, scale: int) -> None:
    """20 and 200 batched runs"""
    count = 20 * scale
    meter.warmcron.sim.batching.latency = 0
    meter.start()
    with meter.step("due at once"), meter.awaiting("succeeded", count):
        members = f"for_each = {[f'c{number}' for number in range(count)]}"
        meter.warmcron.schedule(f'ready_within = "6h"\n{members}', when=_now())
    assert meter.warmcron.sim.batches


def fleet(meter: Meter, scale: int) -> None:
    """A fleet of 500 and 5,000"""
    count = 500 * scale
    names = [f"c{number}" for number in range(count)]
    for number, name in enumerate(names):
        meter.warmcron.write(f"logs/{name}.log", "" if number % 20 else f"{samples.words(name, 50)}\n")
    keys = f"""
        for_each = {names}
        system = "{samples.words("system", 3000)}"
        tools = ["read_file", "remember"]
        sources = "file://logs/{{name}}.log"
        only_on_change = true
        deliver = "file://reports/{{name}}"
        limits.daily_usd = 1000
        """
    meter.warmcron.schedule(keys)
    meter.command("`check`", "check")
    with meter.step("daemon's start"):
        meter.start()
    with meter.step("reload"):
        with meter.awaiting("config.reloaded"):
            meter.warmcron.schedule(f"{keys}inputs.days = 7")
        meter.settle()
    with (
        meter.step("reload and firing, with news for 1 in 20"),
        meter.awaiting("succeeded", count // 20),
        meter.awaiting("skipped", count - count // 20),
    ):
        meter.warmcron.schedule(keys, when=_now())
    meter.command("`status`", "status")
    meter.command("`costs`", "costs")
    meter.page("overview", "/")
    meter.page("Spend", "/spend")
    meter.page("`/api/status`", "/api/status")
    meter.page("`/metrics`", "/metrics")


def _now() -> str:
    return f"at = {datetime.now(UTC):%FT%TZ}"


JOBS = {
    each.__name__: each
    for each in (sources, log, seen, images, document, attachment, sandbox, events, batches, fleet)
}
