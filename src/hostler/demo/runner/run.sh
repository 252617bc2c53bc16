#!/bin/sh
# Like the real script, this reports most of the listener's failures as success.
root=$(dirname "$0")

if [ "$(id -u)" = 0 ] && [ -z "$RUNNER_ALLOW_RUNASROOT" ]; then
    echo "Must not run interactively with sudo"
    [ -z "$RUNNER_MANUALLY_TRAP_SIG" ]
    exit
fi

listen() {
    if [ -z "$RUNNER_MANUALLY_TRAP_SIG" ]; then
        "$root/bin/Runner.Listener" run "$@"
        return
    fi
    "$root/bin/Runner.Listener" run "$@" &
    listener=$!
    trap 'kill -INT "$listener"; wait "$listener"' INT TERM
    wait "$listener"
}

await_update() {
    tries=300
    until [ -f "$root/update.finished" ] || [ $((tries -= 1)) = 0 ]; do sleep 0.1; done
    rm -f "$root/update.finished"
}

while :; do
    listen "$@"
    case $? in
    2) sleep 5 ;;
    3 | 4) await_update ;;
    7) exit 7 ;;
    *)
        echo "Exiting runner..."
        exit 0
        ;;
    esac
    echo "Restarting runner..."
done
