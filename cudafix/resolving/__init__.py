"""Resolve a request with uv, within what the machine's GPUs and driver can run."""
