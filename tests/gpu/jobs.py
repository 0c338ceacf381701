"""Jobs for `watch`, run by an interpreter that has PyTorch: jobs.py starved|busy DEVICE SECONDS"""

import os
import sys
import time

import torch


def multiply(matrix, seconds):
    """Keep the device at work. Reading a result waits for it, so no backlog of kernels builds up."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        (matrix @ matrix @ matrix)[0, 0].item()


def starved(matrix):
    """One thread prepares input for three quarters of the time, however fast the GPU is."""
    until = time.monotonic() + 0.09
    while time.monotonic() < until:
        sum(range(1000))
    multiply(matrix, 0.03)


def busy(matrix):
    multiply(matrix, 0.5)


def join_the_stand_in():
    with open(os.environ["STAND_IN_NVML"], "r+") as cards:
        text = cards.read()
        cards.seek(0)
        cards.write(text.replace("0.computing ", f"0.computing {os.getpid()}:4000:0 "))


if __name__ == "__main__":
    name, device, seconds = sys.argv[1:]
    # A busy job's products must outlast the gaps between them, and a starved one's must fit in its share of the time.
    size = 256 if device == "cpu" else {"starved": 2048, "busy": 4096}[name]
    matrix = torch.rand(size, size, device=device)
    multiply(matrix, 0.1)
    if device == "cpu":
        join_the_stand_in()
    end = time.monotonic() + float(seconds)
    while time.monotonic() < end:
        globals()[name](matrix)
