"""The parts of `hostler init`.

`questions` gathers `answers`, and leaves those about machines to the chosen provider's or driver's
own `wizard` part. `steps` acts on them: `document` words the file, `folder` stores it and its
secrets, `browser` fetches a new App's code, and `advice` says what is left to do.
"""
