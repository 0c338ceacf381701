"""Build from source. `running` runs any build, and `wheels` makes a Python package with it."""
