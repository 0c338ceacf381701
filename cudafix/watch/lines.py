"""Print a plain line for each sample, for logs and pipes."""

from typing import TextIO

from cudafix.ui.page import printable
from cudafix.watch.rows import Row
from cudafix.watch.samples import GpuReading, Sample
from cudafix.watch.units import clock, percent, rate, size, vitals


def line_of(sample: Sample) -> str:
    machine, job = sample.machine, sample.job
    parts = [_gpu_part(gpu) for gpu in sample.gpus] or ["no GPU readings"]
    parts.append(f"CPU {percent(machine.cpu)}  busiest core {percent(machine.busiest_core)}")
    source = job or machine
    usage = f"memory {size(source.memory)}  disk wait {percent(source.disk_wait)}  read {rate(source.disk_read)}"
    if job:
        usage = f"job: busiest thread {percent(job.busiest)}  {usage}"
    parts.append(usage)
    timestamp = clock(sample.seconds)
    if sample.span < 0.5:
        timestamp += f".{int(sample.seconds * 10) % 10}"
    return printable(f"[watch {timestamp}] {' | '.join(parts)}")


def folded(line: str, width: int) -> str:
    """Give each GPU, the host and the job a line of their own, and break those between readings."""
    if len(line) <= width:
        return line
    stamp, _, readings = line.partition("] ")
    lines: list[str] = []
    for part in readings.split(" | "):
        first, *rest = part.split("  ")
        lines.append(f"  {first}" if lines else f"{stamp}] {first}")
        for reading in rest:
            if len(f"{lines[-1]}  {reading}") <= width:
                lines[-1] += f"  {reading}"
            else:
                lines.append(f"    {reading}")
    return "\n".join(lines)


def _gpu_part(gpu: GpuReading) -> str:
    if gpu.error:
        return f"GPU {gpu.index}: {gpu.error}"
    return f"GPU {gpu.index} load {percent(gpu.load)}  memory {size(gpu.memory)}  {vitals(gpu)}"


class Lines:
    def __init__(self, stream: TextIO, width: int) -> None:
        self._stream = stream
        self._width = width

    def show(self, sample: Sample, row: Row) -> None:
        line = line_of(sample)
        if self._stream.isatty():  # a log keeps one line for each sample
            line = folded(line, self._width)
        self._stream.write(line + "\n")
        self._stream.flush()

    def clear(self) -> None:
        """Do nothing, since plain lines leave the terminal as it was."""
