"""The first release's files, out of the repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

COMMIT = "198a6ef"


def extract(folder, *paths):
    archive = subprocess.run(
        ["git", "archive", COMMIT, *paths], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
