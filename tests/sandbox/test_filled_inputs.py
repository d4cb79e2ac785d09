"""A run's own inputs cannot lead anything outside the sandbox to a model's links and scripts."""

import pytest

from warmcron.config.inputs import InputError
from warmcron.config.problems import ConfigError
from warmcron.runs import validation
from warmcron.tools.sandbox import kernel

pytestmark = pytest.mark.skipif(bool(kernel.obstacle()), reason="this machine cannot enforce a sandbox")
BOXED = 'sandbox = true\ntools = ["shell"]\nworkspace = "work/{dir}"\n'
DEFAULTS = 'inputs = { dir = "a", out = "b" }\n'


def catalog_with(folder, **schedules):
    tables = (
        f'[schedules.{name}]\nevery = "1d"\nprompt = "Work."\n{keys}\n' for name, keys in schedules.items()
    )
    (folder / "config.toml").write_text("".join(tables))
    return validation.load_catalog(folder / "config.toml", {"TZ": "UTC", "PATH": "/usr/bin:/bin"})


def defined(catalog, name, **inputs):
    return validation.definition_with(catalog, catalog.config.schedule(name), inputs)


@pytest.mark.parametrize(
    "key", ['deliver = "file://work/{out}/mail"', 'gate = ["sh", "work/{out}/check.sh"]']
)
@pytest.mark.parametrize("given", [{"out": "a"}, {"dir": "b"}, {"dir": "c", "out": "a"}])
def test_a_target_or_a_script_cannot_be_moved_into_a_workspace_old_or_new(tmp_path, key, given):
    catalog = catalog_with(tmp_path, job=BOXED + DEFAULTS + key)
    assert defined(catalog, "job", dir="c", out="d").toolset.workspace.folder.name == "c"
    with pytest.raises(InputError, match="a model could"):
        defined(catalog, "job", **given)


@pytest.mark.parametrize("key", ['deliver = "file://work/b/mail"', 'gate = ["sh", "work/b/check.sh"]'])
def test_a_workspace_cannot_be_moved_over_another_schedules_target_or_script(tmp_path, key):
    catalog = catalog_with(tmp_path, job=BOXED + DEFAULTS, other=key)
    with pytest.raises(InputError, match="a model could"):
        defined(catalog, "job", dir="b")


def test_a_source_follows_no_link_out_of_the_usual_workspace(tmp_path):
    catalog = catalog_with(tmp_path, job=f'{BOXED}{DEFAULTS}sources = ["file://work/a/notes.txt"]')
    assert defined(catalog, "job", dir="c").toolset.written_in_sandbox == (tmp_path / "work/a",)


def test_the_folder_of_every_member_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "MEMBERS_WITH_TRIED_TARGETS", 1)
    fleet = 'for_each = ["b", "c", "a"]\ndeliver = "file://work/{name}/mail"'
    with pytest.raises(ConfigError, match=r"(?s)with a link.*fleet\.a"):
        catalog_with(tmp_path, job=BOXED + DEFAULTS, fleet=fleet)
