#!/bin/sh
# A gate: lists the Markdown files in FOLDER that changed in the past week, and exits 1 if there is none.
# Usage: changed-notes.sh FOLDER

mkdir -p "$1" && cd "$1" || exit 2
notes=$(find . -type f -name '*.md' -mtime -7) || exit 2
[ -n "$notes" ] || exit 1
printf '%s\n' "$notes" | cut -c 3- | sort
