#!/usr/bin/env bash
# The `run` that goes first on each host. To start it, the host must answer and the runtime must get the image, so a
# download counts against no benchmark's time limit. An edit here makes every finished benchmark `changed`.

# >>> this job
# <<< this job
if ! type -P sb; then
    echo "sb is not on the PATH of $HOSTNAME. Install SuperBench there, or name an image with --docker-image."
    exit 127
fi
