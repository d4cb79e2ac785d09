#!/bin/sh
# A gate: brings the clone in FOLDER up to date and lists the past day's commits. Exits 1 if there is none.
# Usage: new-commits.sh FOLDER

cd "$1" || exit 2
# Without this, git would work on whatever repository holds the folder.
[ -e .git ] || { echo "$PWD is not a git clone." >&2; exit 2; }
git fetch --quiet origin && git switch --quiet --detach origin/HEAD || exit 2
commits=$(git log --since='24 hours ago' --no-merges --stat --format='%h %an: %s') || exit 2
[ -n "$commits" ] || exit 1
printf '%s\n' "$commits"
