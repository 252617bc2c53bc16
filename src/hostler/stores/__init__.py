"""Where the coordinator keeps its records. Each folder is one store, named in `hostler.registry`.

A store's package has these modules:

    settings   `SETTINGS`: the model of its own keys of `[store]`
    wiring     `open_store(config, clock)`: an async context manager that gives a `Store`
    doctor     `checks(examination)`, if it has any
"""
