"""Plan the packages that are compiled on the machine: what each needs, its tools, and its step."""
