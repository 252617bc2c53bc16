#!/bin/bash
# A machine's user data: it makes the guest's folders, then starts the guest.
# Hostler fills in the values, quoted. Everything here works in bash 3.2, which macOS has.
set -eu

home=@HOME@
runner_dir=@RUNNER_DIR@
log_file=@LOG_FILE@
python=@PYTHON@
own_root=@OWN_ROOT@
end=@END@

if [[ $own_root || $end == poweroff ]]; then
    export PATH=$PATH:/usr/sbin:/sbin
fi

# Once the guest has started, only it may end the machine, for only it knows of a running job.
if [[ $end == poweroff ]]; then
    # On macOS there is no poweroff, and we are the logged-in user.
    [[ $EUID == 0 || -x $(command -v poweroff) ]] || poweroff() { sudo -n shutdown -h now; }
    trap '[[ -e $home/started ]] || poweroff -f' EXIT
    command -p rm -f "$home/started"
fi

umask 077
command -p mkdir -p "$home" "${log_file%/*}/"
exec </dev/null >>"$log_file" 2>&1
command -p chmod 700 "$home"
cd "$home"

# The runner writes its credentials under the umask that it hands to jobs, so it is their folder
# that keeps them private. With a root of its own, the guest makes it, once there is a user.
if [[ ! $own_root ]]; then
    if [[ $runner_dir == \~/* ]]; then
        runner_dir=~/${runner_dir#??}
    fi
    command -p mkdir -p "$runner_dir"
    command -p chmod 700 "$runner_dir"
fi

# printf is built in, so no secret is ever an argument of any process.
printf %s @SETTINGS@ >settings.json
# Base 85 has dollar signs, which must stay as they are.
#shellcheck disable=SC2016
printf %s @START@ >start.py

umask 022
if [[ $end != poweroff ]]; then
    exec "$python" -s "$home/start.py" "$home/settings.json"
fi
"$python" -s "$home/start.py" "$home/settings.json"
