import os
from pathlib import Path

import pytest

from tests.tools.test_toolset import problems
from warmcron.tools.toolset import Toolset

SETTINGS = 'tools.lookup.device = true\nmcp.desk.command = ["true"]'


def skill_of(folder, data):
    folder.write("triage/SKILL.md", "").write_bytes(data if isinstance(data, bytes) else data.encode())
    (skill,) = folder.toolset('skills = ["triage"]', SETTINGS).skills
    return skill


@pytest.mark.parametrize(
    ("head", "name", "description"),
    [
        ("name: notes\ndescription: Writes notes: daily or weekly", "notes", "Writes notes: daily or weekly"),
        ("description: Sorts.\nargument-hint: [a] [b]", "triage", "Sorts."),
        ("description: >-\n  Sorts\n  mail.\nargument-hint: [a] [b]", "triage", "Sorts mail."),
        ("description: |\n\tSorts: mail\n\tand post.", "triage", "Sorts: mail and post."),
        ("name:\tnotes\ndescription:\tSorts.\nmetadata:\n\tname: other", "notes", "Sorts."),
        ("description:\n  Use when: mail comes", "triage", "Use when: mail comes"),
        ("description: Sorts\nmail and post.", "triage", "Sorts mail and post."),
        ('description: "Sorts "junk" mail"', "triage", 'Sorts "junk" mail'),
        ("description: [beta] Sorts `*` mail", "triage", "[beta] Sorts `*` mail"),
        ('description: "Sorts \\ud83d\\udcec"\0', "triage", "Sorts 📬"),
        ("name: 007\ndescription: no\nupdated: 2026-13-45", "007", "no"),
        ("Name: notes\nDescription: Sorts.\nwhen_to_use: For mail.", "notes", "Sorts. For mail."),
        ("  name: notes\n  description: Sorts.", "notes", "Sorts."),
        ("name:\ndescription: ~", "triage", "Triage: Sort the mail."),
        ("", "triage", "Triage: Sort the mail."),
    ],
)
def test_front_matter_loads_as_people_write_it(folder, head, name, description):
    skill = skill_of(folder, f"---\n{head}\n---\n# Triage\n\nSort the mail.\n\n---\nThen rest.")
    assert (skill.name, skill.description) == (name, description)
    assert skill.body.endswith("]\n\n# Triage\n\nSort the mail.\n\n---\nThen rest.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_skill_reads_the_same_however_it_was_saved(folder, encoding, line_end):
    text = "\n--- \ndescription: Trie le courrier reçu, déjà lu.\n---\nPremière étape.\nDeuxième étape."
    skill = skill_of(folder, text.replace("\n", line_end).encode(encoding))
    assert skill.description == "Trie le courrier reçu, déjà lu."
    assert skill.body.endswith("\n\nPremière étape.\nDeuxième étape.")


@pytest.mark.parametrize("text", ["Sort the mail.\n\nThen rest.", "---\n\nSort the mail.\n\n---\nThen rest."])
def test_a_skill_without_front_matter_is_all_instructions(folder, text):
    skill = skill_of(folder, text)
    assert skill.name == "triage"
    assert skill.body.endswith(text)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\n---\nname: x\nSort the mail.", "line 2: the front matter that starts here never ends"),
        (b"---\n# Mine\nstray words\nname: x\n---", "line 3:"),
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        pytest.param(b"x" * 1_000_001, "over 1,000,000 bytes", id="large"),
    ],
)
def test_a_broken_skill_is_reported_with_its_file_and_cause(folder, data, cause):
    folder.write("triage/SKILL.md", "").write_bytes(data)
    (problem,) = problems(folder, 'skills = ["triage"]')
    assert "triage/SKILL.md" in problem
    assert cause in problem


@pytest.mark.parametrize(
    ("value", "allowed"),
    [
        ("Read, Bash(git:*)", None),
        ("Bash(git fetch origin:*) Bash(echo $(date) shell) shell(git:*)", None),
        ("\n  - Bash(git add: *)\n  - mcp__desk__find", None),
        ("bash python", None),
        ("*", None),
        ("", None),
        ('""', None),
        ("[]", ()),
        ("read_file fetch", ("read_file", "fetch")),
        ("[lookup, desk]", ("lookup", "desk")),
        ("\n- desk__find\n- desk__*\nargument-hint: [a] [b]", ("desk__find", "desk")),
        ("lookup, Read, Bash(git:*), mcp__desk__find, Other", ("lookup", "read_file", "shell", "desk__find")),
    ],
)
def test_only_a_list_with_one_of_our_names_narrows(folder, value, allowed):
    assert skill_of(folder, f"---\nallowed-tools: {value}\n---\nSort.").allowed_tools == allowed


def test_a_folder_of_many_files_is_listed_in_part_and_says_so(folder):
    for index in range(300):
        folder.write(f"triage/assets/{index}.txt", "")
    folder.write("triage/scripts/x.py", "")
    body = skill_of(folder, "Sort.").body
    assert "\nscripts/" in body
    assert "and more" in body
    assert body.count("\n") < 110


def test_a_skill_that_was_stored_without_its_folder_still_parses(folder):
    stored = folder.toolset("").model_dump() | {"skills": [{"name": "a", "description": "b", "body": "c"}]}
    assert Toolset.model_validate(stored).skills[0].body == "c"


def test_published_skills_load_and_take_no_tool_away(folder):
    if not (place := os.environ.get("WARMCRON_TEST_SKILLS")):
        pytest.skip("set WARMCRON_TEST_SKILLS to a folder that has published skills at any depth")
    files = list(Path(place).rglob("SKILL.md"))
    assert files
    for file in files:
        (skill,) = folder.toolset(f'skills = ["{file.parent}"]').skills
        assert skill.allowed_tools is None, file
        assert skill.description != skill.name, file
