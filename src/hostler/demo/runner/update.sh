#!/bin/sh
# Finishes a self-update once the listener has gone: update.sh ROOT PID OLD NEW PAUSE_S
set -e
root=$1 listener=$2 old=$3 new=$4 pause_s=$5

while kill -0 "$listener" 2>/dev/null; do sleep 0.05; done
sleep "$pause_s"

for folder in bin externals; do
    if [ -L "$root/$folder" ]; then
        rm "$root/$folder"
    else
        mv "$root/$folder" "$root/$folder.$old"
    fi
    ln -s "$root/$folder.$new" "$root/$folder"
done
touch "$root/update.finished"
