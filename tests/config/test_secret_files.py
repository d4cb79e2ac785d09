"""Secrets in a folder with a file for each, as systemd, Docker and Kubernetes supply them."""

import json
import os
from dataclasses import replace

import pytest

from tests.support.command import command_in
from warmcron.config import secret_files
from warmcron.config.location import journal
from warmcron.config.masking import Masker
from warmcron.config.problems import ConfigError
from warmcron.config.secrets import secret_values
from warmcron.daemon.reload import reloading
from warmcron.simulator.script import Say, finish, tool_use

NAMED = {"WARMCRON_SECRETS_DIR": "vault"}
DONE = Say(finish("Done."))


def project(volume, version, **values):
    """Write a volume as Kubernetes does: each name is a link through ..data, which one rename swaps."""
    (volume / f"..{version}").mkdir(parents=True)
    for name, value in values.items():
        (volume / f"..{version}" / name).write_text(value)
    (volume / "..new").symlink_to(f"..{version}")
    (volume / "..new").replace(volume / "..data")
    for name in values:
        if not (volume / name).is_symlink():
            (volume / name).symlink_to(f"..data/{name}")


@pytest.mark.parametrize("name", ["DESK_TOKEN", "desk_token", "desk-token"])
@pytest.mark.parametrize("content", [b"sesame", b"sesame\n", b"\xef\xbb\xbfsesame\r\n", b" sesame \n\n"])
def test_a_file_as_people_save_it_is_a_masked_variable(folder, name, content):
    folder.write(f"vault/{name}", content)
    config = folder.load(**NAMED)
    assert config.environment["DESK_TOKEN"] == "sesame"
    assert Masker(secret_values(config))("open sesame") == "open [secret]"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("sesame".encode("utf-16"), "is not UTF-8"),
        ("sesame".encode("utf-16-le"), "is not UTF-8"),
        (b"export DESK_TOKEN=sesame", "without its name"),
        (b'"sesame" \r\n', "without quotes"),
        pytest.param(b"x" * (secret_files.MAX_SECRET_BYTES + 1), "1,048,576 bytes", id="huge"),
    ],
)
def test_a_file_that_would_be_misread_is_named_and_not_shown(folder, content, cause):
    folder.write("vault/desk_token", content)
    (error,) = folder.errors(**NAMED)
    assert error.startswith("vault/desk_token: ")
    assert cause in error
    assert "sesame" not in error


def test_what_cannot_be_read_is_named(folder):
    assert "vault: cannot be read as a folder of secrets" in folder.errors(**NAMED)[0]
    outside, vault = folder.write("outside", "sesame"), folder.write("vault/tls.key", b"\xff").parent
    (vault / "kubernetes").mkdir()
    (vault / "a").symlink_to(outside)
    (vault / "b").symlink_to("gone")
    os.mkfifo(vault / "c")
    assert [each.split(" ", 3)[:3] for each in folder.errors(**NAMED)] == [
        ["vault/a:", "must", "be"],
        ["vault/b:", "cannot", "be"],
        ["vault/c:", "must", "be"],
    ]


def test_the_environment_wins_and_then_dotenv_and_then_the_most_specific_folder(folder, monkeypatch):
    monkeypatch.setattr(secret_files, "USUAL_FOLDER", folder.root / "docker")
    for place, names in {"docker": "ABCDE", "systemd": "ABCD", "vault": "ABC"}.items():
        for name in names:
            folder.write(f"{place}/{name}", place)
    folder.write(".env", "A=dotenv\nB=dotenv\nC=")
    given = {"A": "process", "CREDENTIALS_DIRECTORY": str(folder.root / "systemd")}

    def values(**more):
        return list(map(folder.load(**given, **more).environment.get, "ABCDE"))

    assert values() == ["process", "dotenv", "systemd", "systemd", "docker"]
    assert values(**NAMED) == ["process", "dotenv", "vault", "systemd", None]
    assert values(WARMCRON_SECRETS_DIR="off") == ["process", "dotenv", "systemd", "systemd", None]


def test_other_programs_files_in_the_usual_folder_stop_nothing(folder, monkeypatch):
    monkeypatch.setattr(secret_files, "USUAL_FOLDER", folder.root / "docker")
    for name, content in {"keystore": b"\xff", "mail": b'"sesame"', "desk_token": b"sesame"}.items():
        folder.write(f"docker/{name}", content)
    assert list(map(folder.load().environment.get, ("MAIL", "DESK_TOKEN"))) == [None, "sesame"]
    assert len(folder.errors(WARMCRON_SECRETS_DIR="docker")) == 2

    folder.write("docker/anthropic_api_key", b'"dummy"')
    (error,) = folder.errors()
    assert "without quotes" in error
    assert folder.load(ANTHROPIC_API_KEY="another").environment["ANTHROPIC_API_KEY"] == "another"


def test_a_command_that_only_reads_finds_the_database_in_a_file(folder):
    folder.write("config.toml", '[runtime]\ndatabase_url = "${DATABASE}"')
    folder.write("vault/database", "postgresql://me:sesame@example.org/warmcron\n")
    assert journal(folder.path, NAMED)[1] == "postgresql://me:sesame@example.org/warmcron"


async def test_the_model_cannot_reach_the_files(world):
    project(world.root / "data/vault", 1, DESK_TOKEN="sesame")
    world.environ["WARMCRON_SECRETS_DIR"] = "data/vault"
    world.configure()
    world.schedule('workspace = "data"\ntools = ["read_file"]')
    paths = ("vault/DESK_TOKEN", "vault/..1/DESK_TOKEN")
    world.script(Say(*(tool_use("read_file", path=path) for path in paths)), DONE)
    await world.run()
    assert json.dumps(world.calls[-1].asked.body).count("is off limits") == 2

    for keys in ('sources = ["file://data/vault/DESK_TOKEN"]', 'tools = ["shell"]\nsandbox.read = ["data"]'):
        world.schedule(keys)
        with pytest.raises(ConfigError, match=r"off limits|holds vault"):
            world.catalog()


async def test_a_rotated_volume_is_used_with_no_restart(world):
    key = world.environ.pop("ANTHROPIC_API_KEY")
    world.environ |= NAMED
    project(world.root / "vault", 1, ANTHROPIC_API_KEY="the-old-key")
    world.configure()
    world.schedule()
    world.dependencies = replace(world.dependencies, clock=replace(world.clock, poll_seconds=0.25))
    async with world.daemon(reloading(world.environ)):
        await world.start()
        await world.sleep("5s")
        project(world.root / "vault", 2, ANTHROPIC_API_KEY=key, ANTHROPIC_WORKSPACE_ID="w_1")
        await world.sleep("5s")
        await world.start()
        await world.sleep("5s")
    assert [each.status for each in world.occurrences()] == ["failed", "succeeded"]
    assert world.calls[-1].asked.headers["anthropic-workspace-id"] == "w_1"


def test_a_real_run_takes_systemds_credentials_and_gives_a_tool_only_its_own(tmp_path, existing_journal):
    with command_in(tmp_path) as warmcron:
        warmcron.write("credentials/ANTHROPIC_API_KEY", warmcron.environ.pop("ANTHROPIC_API_KEY"))
        warmcron.write("credentials/DESK_TOKEN", "sesame\n")
        warmcron.configure(
            '[tools.look]\ndescription = "Looks."\ncommand = ["env"]\nsecrets = ["DESK_TOKEN"]'
        )
        warmcron.schedule('tools = ["look"]')
        warmcron.script(Say(tool_use("look")), DONE)
        warmcron("run", "job", CREDENTIALS_DIRECTORY=str(tmp_path / "credentials"))
        result = json.dumps(warmcron.sim.exchanges[-1].asked.body["messages"][-1])
    assert "DESK_TOKEN=[secret]" in result
    assert not [each for each in ("ANTHROPIC", "CREDENTIALS_DIRECTORY") if each in result]
