"""Diagnose a pasted text: its versions by the ordinary rules, and its messages by ranking their causes."""

from cudafix.explain.diagnosis import diagnose_paste
from cudafix.explain.findings import Hypothesis
from cudafix.explain.machine import merge_with_machine

__all__ = ["Hypothesis", "diagnose_paste", "merge_with_machine"]
