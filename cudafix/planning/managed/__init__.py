"""Turn a plan's package steps into an edit of the uv, Poetry or pixi project that manages the environment."""
