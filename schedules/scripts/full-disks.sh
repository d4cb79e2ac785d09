#!/bin/sh
# A gate: lists the disks that are at least PERCENT full, and exits 1 if there is none.
# Usage: full-disks.sh PERCENT

# df also fails for a single mount that it may not read, so only an empty answer counts as a failure.
disks=$(df -P)
[ -n "$disks" ] || exit 2

# Loop devices hold images, which are always full. Steps of 2% keep a busy disk from counting as a change.
printf '%s\n' "$disks" | awk -v limit="$1" '
    NR > 1 && ($1 ~ /^\/dev\// || $6 == "/") && $1 !~ /^\/dev\/loop/ && $5 + 0 >= limit {
        percent = $5 - $5 % 2
        sub(/^[^%]*% +/, "")
        printf "%s is at least %d%% full\n", $0, percent
        found = 1
    }
    END { exit !found }'
