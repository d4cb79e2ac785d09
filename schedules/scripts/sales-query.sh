#!/bin/sh
# Runs the SQL in $1 on sales.db. With -safe, the SQL can reach no other file and start no program.
set -eu
mkdir -p "$WARMCRON_WORKSPACE"
figures=$WARMCRON_WORKSPACE/figures.csv
printf '%s\n' "$1" | sqlite3 -safe -readonly -bail -csv -header sales.db >"$figures"
cat "$figures"
