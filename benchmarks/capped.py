"""Trials in a child process, under caps on memory and time. Linux only."""

import multiprocessing
import resource
import time
import traceback
from collections import Counter

import psutil

MEMORY, SECONDS = 10**9, 20


def tally(trial, numbers):
    """The count of each text that `trial(number)` returns, and the first number that gave each."""
    counts, firsts, numbers = Counter(), {}, list(numbers)
    context = multiprocessing.get_context("fork")
    while numbers:
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(trial, numbers, writer))
        child.start()
        writer.close()
        outcome = ""
        while numbers and not outcome.startswith(("FAULT: hang", "FAULT: crash")):
            try:
                outcome = reader.recv() if reader.poll(SECONDS) else "FAULT: hang"
            except EOFError:
                child.join()
                outcome = f"FAULT: crash with status {child.exitcode}"
            counts[outcome] += 1
            firsts.setdefault(outcome, numbers[0])
            del numbers[0]
        child.kill()
        child.join()
    return counts, firsts


def _work(trial, numbers, writer):
    limit = psutil.Process().memory_info().vms + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in numbers:
        try:
            writer.send(trial(number))
        except BaseException as error:  # a panic in a Rust library is no Exception
            place = traceback.extract_tb(error.__traceback__)[-1]
            writer.send(f"FAULT: {type(error).__name__} in {place.name}, line {place.lineno}")


def report(trial, numbers):
    """Print the outcomes, and return the number of faults."""
    start = time.perf_counter()
    counts, firsts = tally(trial, numbers)
    print("| Outcome | Files | First |\n|---|---|---|")
    for outcome, count in counts.most_common():
        print(f"| {outcome} | {count:,} | {firsts[outcome]} |")
    print(f"\n{counts.total():,} files in {time.perf_counter() - start:.0f} s")
    return sum(count for outcome, count in counts.items() if outcome.startswith("FAULT"))
