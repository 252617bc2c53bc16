#!/bin/bash
# This comes before init.sh. The firewall refuses datagrams to one loopback address, and loads all
# at once. So that refusal proves that this machine's packets really pass through all its rules.
until [[ $(LC_ALL=C; { echo >/dev/udp/127.255.255.254/9; } 2>&1) == *"not permitted"* ]]; do
    if ((SECONDS > 120)); then
        echo "its firewall never took effect, so it ran nothing: see the agent's log" >&2
        exit 1
    fi
    sleep 0.03
done
