#!/bin/sh
if [ "$(id -u)" = 0 ] && [ -z "$RUNNER_ALLOW_RUNASROOT" ]; then
    echo "Must not run with sudo"
    exit 1
fi

cd "$(dirname "$0")" || exit 1
if grep -q '"icu": false' bin/stand-in.json; then
    echo "Libicu's dependencies is missing for Dotnet Core 6.0"
    echo "Execute sudo ./bin/installdependencies.sh to install any missing Dotnet Core 6.0 dependencies."
    exit 1
fi

touch .env
echo "$PATH" >.path

[ "$1" = remove ] || set -- configure "$@"
exec ./bin/Runner.Listener "$@"
