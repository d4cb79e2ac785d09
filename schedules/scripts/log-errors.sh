#!/bin/sh
# A gate: prints the error lines of each *.log file in FOLDER, and exits 1 if there is none.
# Usage: log-errors.sh FOLDER

cd "$1" || exit 2
errors=$(
    for log in *.log; do
        # A monitor that cannot see must fail, and not pass for one that sees nothing wrong.
        [ -r "$log" ] || { echo "Cannot read $log in $PWD." >&2; exit 2; }
        grep -aHE 'ERROR|CRITICAL|FATAL' -- "$log" || [ $? = 1 ] || exit 2
    done
) || exit 2
[ -n "$errors" ] || exit 1
printf '%s\n' "$errors"
