#!/bin/sh
# A gate: brings the clone in FOLDER up to date, and lists the commits that no successful run has been given.
# The first time, those are what the fetch brings and the past day's. Exits 1 if there is none.
# Usage: new-commits.sh FOLDER

cd "$1" || exit 2
# Without this, git would work on whatever repository holds the folder.
[ -e .git ] || { echo "$PWD is not a git clone." >&2; exit 2; }

# Each occurrence leaves a ref at the commit up to which it listed. It counts once warmcron names it a success.
refs=refs/warmcron/${WARMCRON_SCHEDULE:-by-hand}
reviewed=$refs/reviewed
listed=$refs/listed
if [ -n "$WARMCRON_LAST_SUCCESS" ] && done=$(git rev-parse -q --verify "$listed/$WARMCRON_LAST_SUCCESS"); then
    git update-ref "$reviewed" "$done" || exit 2
    git for-each-ref --format='delete %(refname)' "$listed" | git update-ref --stdin || exit 2
elif [ -z "$(git for-each-ref "$refs")" ]; then
    start=$(git rev-list -1 --first-parent --before='24 hours ago' origin/HEAD) || exit 2
    [ -z "$start" ] || git update-ref "$reviewed" "$start" || exit 2
fi

# Exit status 1 with anything on standard error is a failure, and ssh or git may chat there.
said=$({ git fetch --quiet origin && git switch --quiet --detach origin/HEAD; } 2>&1) || { echo "$said" >&2; exit 2; }
commits=$(git log --no-merges --stat --format='%h %an: %s' --ignore-missing HEAD "^$reviewed" --) || exit 2
[ -n "$commits" ] || exit 1
git update-ref "$listed/${WARMCRON_OCCURRENCE:-by-hand}" HEAD || exit 2
printf '%s\n' "$commits"
