"""Render the live graphs as lines of text."""

from collections.abc import Sequence
from typing import NamedTuple

import plotext  # type: ignore[import-untyped]

from cudafix.ui.page import printable
from cudafix.watch.rows import Row
from cudafix.watch.samples import Card, GpuReading, GpuUsage, Sample
from cudafix.watch.units import clock, percent, rate, size, vitals

_BLOCKS = "▁▂▃▄▅▆▇█"
_AXIS = 6  # columns for a chart's labels and its frame
_LEAST_WITH_TIME = 4  # lines of a graph: its title, two of plot, and the time axis
_MOST_CARDS = 8
_REVERSE_VIDEO, _GREEN, _YELLOW, _MAGENTA, _CYAN = 7, 32, 33, 35, 36


class Graph(NamedTuple):
    title: str
    column: str
    top: float  # 0: scale to the data
    top_label: str  # empty: the top as a size
    colour: int  # an ANSI code


def dashboard(
    title: str, cards: Sequence[Card], sample: Sample, rows: Sequence[Row], width: int, height: int, colour: bool
) -> list[str]:
    """Return at most `height` lines, none wider than `width`. When space is short, the graphs are dropped first."""
    gpus = _gpus_by_interest(sample)
    title_line = _fit(f" cudafix watch  {clock(sample.seconds)}  Ctrl-C ends it  {title}", width)
    header = [_styled(title_line, _REVERSE_VIDEO, colour)]
    header += [_fit(line, width) for line in _gpu_lines(gpus[:_MOST_CARDS], cards, width)]
    footer = [_fit(line, width) for line in _core_lines(sample, width)]
    graphs = _graphs(sample, gpus[0] if gpus else None)
    body = _graph_grid(graphs, rows, width, height - len(header) - len(footer), colour)
    return [*header, *body, *footer][:height]


def _styled(text: str, ansi_code: int, colour: bool) -> str:
    return f"\x1b[{ansi_code}m{text}\x1b[0m" if colour else text


def _fit(text: str, width: int) -> str:
    """Cut or pad text to a width. A character that may be wide becomes "?", since it would wrap the line."""
    narrow = "".join(char if char < "\u0300" or char in _BLOCKS else "?" for char in printable(text))
    return narrow[:width].ljust(width)


def _gpus_by_interest(sample: Sample) -> list[GpuReading]:
    """Return the job's GPUs first, and then the others by the memory in use, in steps of 512 MiB."""

    def rank(pair: tuple[GpuReading, GpuUsage]) -> tuple[bool, float]:
        gpu, use = pair
        return use.job_is_here != "yes", -(gpu.memory or 0) // 512

    return [gpu for gpu, _ in sorted(zip(sample.gpus, sample.uses, strict=True), key=rank)]


def _graph_grid(graphs: Sequence[Graph], rows: Sequence[Row], width: int, height: int, colour: bool) -> list[str]:
    """Lay the graphs out two or three abreast. If they would be too small, show only their titles."""
    abreast = 3 if width >= 78 else 2
    bands = [graphs[start : start + abreast] for start in range(0, len(graphs), abreast)]
    cell_height = min(height // len(bands), 10)
    cell_width = width // abreast
    if cell_height < 3 or cell_width < 20:
        return [_fit("  ".join(graph.title for graph in band), width) for band in bands]
    lines = []
    for band in bands:
        cells = [_graph_cell(graph, rows, cell_width, cell_height, colour) for graph in band]
        lines += ["".join(parts) for parts in zip(*cells, strict=True)]
    return lines


def _graph_cell(graph: Graph, rows: Sequence[Row], width: int, height: int, colour: bool) -> list[str]:
    lines = [_fit(graph.title, width - 1) + " "]
    time_axis = [_time_axis(rows, width)] if height >= _LEAST_WITH_TIME else []
    for line in _chart(graph, rows, width, height - 1 - len(time_axis)):
        lines.append(line[:_AXIS] + _styled(line[_AXIS:], graph.colour, colour))
    return lines + time_axis


def _time_axis(rows: Sequence[Row], width: int) -> str:
    """Return the line below a graph, which says how long ago its left edge was: └-1:20────now."""
    columns = width - _AXIS - 1
    times = [row["seconds"] or 0 for row in rows[-2 * columns :]]
    # Until the graph is full, the left edge lies before the first sample.
    interval = (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else times[-1]
    oldest = f"-{clock(round(interval * 2 * columns))}"
    return f"{'└':>{_AXIS}}{oldest:─<{columns - len('now')}}now "


def _gpu_lines(gpus: Sequence[GpuReading], cards: Sequence[Card], width: int) -> list[str]:
    if not gpus:
        return ["No GPU readings"]
    names = {card.index: card.name for card in cards}
    in_order = sorted(gpus, key=lambda gpu: gpu.index)
    return [_gpu_line(gpu, names[gpu.index], len(gpus) > 1, width) for gpu in in_order]


def _gpu_line(gpu: GpuReading, name: str, is_one_of_many: bool, width: int) -> str:
    label = f"GPU {gpu.index} {name.removeprefix('NVIDIA ').removeprefix('GeForce ')}"
    if gpu.error:
        return f"{label}  {gpu.error}"
    if is_one_of_many:  # only one GPU has graphs, so each line gives its load and memory
        if width < 120:
            label = f"GPU {gpu.index}"
        label += f" {percent(gpu.load):>4} {size(gpu.memory):>8}"
    parts = [label]
    if gpu.load and gpu.too_hot:
        parts.append("HOT")
    if gpu.load and gpu.braked:
        parts.append("POWER BRAKE")
    return "  ".join([*parts, vitals(gpu)])


def _core_lines(sample: Sample, width: int) -> list[str]:
    """Return a bar for each CPU core, with its percentage if they all fit on one line."""
    cores = sample.machine.cores
    lead = f"CPU {percent(sample.machine.cpu):>4}  cores "
    cells = [_BLOCKS[min(int(load * 8 / 100), 7)] for load in cores]
    if len(lead) + 6 * len(cores) <= width:
        return [lead + " ".join(f"{cell}{percent(load):<4}" for cell, load in zip(cells, cores, strict=True))]
    per_line = max(width - len(lead), 1)
    lines = []
    for start in range(0, len(cells), per_line):
        lines.append(lead + "".join(cells[start : start + per_line]))
        lead = " " * len(lead)
    return lines


def _graphs(sample: Sample, gpu: GpuReading | None) -> list[Graph]:
    graphs = []
    if gpu:
        name, column = f"GPU {gpu.index}", f"gpu{gpu.index}"
        graphs += [
            Graph(f"{name} load {percent(gpu.load)}", f"{column}_load_percent", 100, "100%", _GREEN),
            Graph(f"{name} memory {size(gpu.memory)}", f"{column}_memory_mib", gpu.memory_total or 0, "", _CYAN),
        ]
    job, machine = sample.job, sample.machine
    if job:
        graphs += [
            Graph(f"Busiest thread {percent(job.busiest)}", "job_busiest_thread_percent", 100, "100%", _YELLOW),
            Graph(f"Job's memory {size(job.memory)}", "job_memory_mib", 0, "", _CYAN),
            Graph(f"Disk wait {percent(job.disk_wait)}", "job_disk_wait_percent", 100, "100%", _MAGENTA),
            Graph(f"Disk read {rate(job.disk_read)}", "job_disk_read_mib_s", 0, "", _MAGENTA),
        ]
    else:
        graphs += [
            Graph(f"Busiest core {percent(machine.busiest_core)}", "host_busiest_core_percent", 100, "100%", _YELLOW),
            Graph(f"Host memory {size(machine.memory)}", "host_memory_mib", machine.memory_total or 0, "", _CYAN),
            Graph(f"Disk wait {percent(machine.disk_wait)}", "host_iowait_percent", 100, "100%", _MAGENTA),
            Graph(f"Disk read {rate(machine.disk_read)}", "host_disk_read_mib_s", 0, "", _MAGENTA),
        ]
    return graphs


def _chart(graph: Graph, rows: Sequence[Row], width: int, height: int) -> list[str]:
    """Return a graph's lines, with its axis.

    The newest sample is at the right, and there are two to a column. An unknown one leaves a gap.
    """
    columns = width - _AXIS - 1
    values = [row.get(graph.column) for row in rows[-2 * columns :]]
    greatest = max(filter(None, values), default=0)
    top = graph.top or max(1.2 * greatest, 1)
    points = []
    for x, value in enumerate(values, start=1 - len(values)):  # the newest is at 0
        if value is not None:
            points.append((x, min(value, top)))
    canvas = _plot(points, top, columns, height) if points else [""] * height
    labels = {0: graph.top_label or _short_size(top), height - 1: "0"}
    lines = []
    for number, line in enumerate(canvas[:height]):
        label = labels.get(number, "")
        lines.append(f"{label:>{_AXIS - 1}}│{line:<{columns}} ")
    return lines


def _plot(points: Sequence[tuple[int, float]], top: float, columns: int, height: int) -> list[str]:
    """Draw a filled plot in braille characters, with no frame or ticks."""
    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.plot_size(columns, height)
    figure.axes(False)
    figure.draw(figure.signal([x for x, _ in points], [y for _, y in points], marker="braille").fillx())
    for axis, limits in (("x", (1 - 2 * columns, 0)), ("y", (0, top))):
        figure.ruler(axis).lim(*limits).frequency(0).alignment(lim="edge")
    text: str = figure.build().string(colorless=True)
    return text.splitlines()


def _short_size(mib: float) -> str:
    if mib >= 10240:
        return f"{mib / 1024:.0f}G"
    if mib >= 1000:
        return f"{mib / 1024:.1f}G"
    return f"{mib:.0f}M"
