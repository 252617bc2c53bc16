#!/bin/bash
# A container's first process: init.sh USER_DATA [docker]. Bash reaps orphans while it waits, so
# the engine needs no init program of its own, and nothing in the container can kill this one.

# Under cgroup v2, a group that holds processes cannot hand its controllers on, as Docker needs.
groups=/sys/fs/cgroup
if [[ $2 == docker && $(</proc/self/cgroup) == 0::/ ]]; then
    mkdir "$groups/machine" && echo $$ >"$groups/machine/cgroup.procs"
    read -r -a controllers <"$groups/cgroup.controllers"
    echo "${controllers[@]/#/+}" >"$groups/cgroup.subtree_control"
fi

# The guest is two processes, and a job carries on while either lives. They alone inherit this pipe,
# so its reader ends with the last of them.
set -o pipefail
{ bash "$1" 3>&1 >&4 4>&- | while read -r _; do :; done; } 4>&1
