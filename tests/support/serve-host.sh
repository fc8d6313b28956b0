#!/usr/bin/env bash
# For hosts.py, inside new mount and UTS namespaces: serve-host.sh NAME DISK PROJECT SSHD [ARGUMENT ...]
set -eu
hostname "$1"
[[ $2 == "$3" ]] || mount --bind "$2" "$3"
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd
exec "${@:4}"
