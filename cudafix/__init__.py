"""Find and repair what is wrong with a CUDA stack. The command line and its JSON are public; these modules are not."""

__version__ = "0.2.0"
