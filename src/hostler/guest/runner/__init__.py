"""GitHub's runner: installing it, keeping it current, starting it and watching it."""
