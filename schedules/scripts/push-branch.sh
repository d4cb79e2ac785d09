#!/bin/sh
# Pushes one commit from the workspace's clone. Usage: push-branch.sh URL COMMIT NAME
# The model can write that clone's hooks and settings, and either could run a program with the token. So git
# works in a new repository, which borrows only the clone's objects.
set -eu
export GIT_DIR="$TMPDIR/clean.git"
git init --quiet --bare
clone="$WARMCRON_WORKSPACE/repo/.git"
if [ -f "$clone/shallow" ]; then cp "$clone/shallow" "$GIT_DIR"; fi  # where a clone made with --depth ends
GIT_OBJECT_DIRECTORY="$clone/objects" git \
    -c credential.helper='!f() { echo username=x-access-token; echo "password=$PUSH_TOKEN"; }; f' \
    push "$1" "$2:refs/heads/nightly/$3"
