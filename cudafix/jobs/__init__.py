"""Plan the administrator's jobs on what is installed: `use` and `remove`."""
