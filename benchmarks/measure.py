"""Runs commands and watches them from outside."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet


@dataclass
class Measured:
    seconds: float
    peak_bytes: int
    """Resident in the whole process tree, sampled every 10 ms."""
    read_bytes: int
    """By system calls, whether the operating system had them cached or not. Linux only."""
    report: dict[str, Any]


def daskssl_command(*arguments: object) -> Measured:
    command = [sys.executable, "-m", "daskssl", *map(str, arguments), "--json"]
    start, peak, read = time.perf_counter(), 0, 0
    with TemporaryFile() as out, TemporaryFile() as messages:
        process = psutil.Popen(command, stdout=out, stderr=messages)
        tree, polls = [process], 0
        while process.poll() is None:
            with suppress(psutil.Error, AttributeError):
                if (polls := polls + 1) % 100 == 0:
                    tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
                read = process.io_counters().read_chars
            time.sleep(0.01)
        seconds = time.perf_counter() - start
        out.seek(0), messages.seek(0)
        if process.returncode:
            sys.stderr.buffer.write(messages.read())
            raise subprocess.CalledProcessError(process.returncode, command)
        return Measured(seconds, peak, read, json.load(out))


def accuracy(predictions: Path, truth: np.ndarray) -> float:
    """Among the rows that are not seeds. A row without a label counts as wrong."""
    table = pyarrow.parquet.read_table(predictions, columns=["label", "status"])
    labels = table["label"].cast("int64").fill_null(-1).to_numpy()
    unseeded = pyarrow.compute.not_equal(table["status"], "seed").to_numpy()
    return float((labels == truth)[unseeded].mean())


def print_row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(names)
    print_row(["---"] * len(names))
