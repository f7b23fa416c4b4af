"""Running a fuzzer's trials. A trial takes a seed, and names its outcome or raises a fault."""

import multiprocessing
import traceback
from collections import Counter

import psutil

MEMORY = 10**9  # bytes more than the process has already
SECONDS = 20  # for one trial
FAULT = "FAULT"


def in_this_process(trial, seeds):
    """The outcome of each seed."""
    return {seed: _outcome(trial, seed) for seed in seeds}


def under_caps(trial, seeds):
    """The same from a child process, where a hang, a crash and much memory are faults too.

    This needs Linux. A child that is lost is replaced, and the run goes on.
    """
    outcomes = {}
    while len(outcomes) < len(seeds):
        outcomes |= _until_lost(trial, seeds[len(outcomes) :])
    return outcomes


def counted(outcomes):
    """How often each outcome came. This prints that, and fails on any fault."""
    faults = [f"Seed {seed}: {text}" for seed, text in outcomes.items() if text.startswith(FAULT)]
    counts = Counter(FAULT if text.startswith(FAULT) else text for text in outcomes.values())
    print("\n| Outcome | Trials |\n|---|---|")
    for outcome, count in counts.most_common():
        print(f"| {outcome} | {count:,} |")
    assert not faults, "\n".join(faults)
    return counts


def _outcome(trial, seed):
    try:
        return trial(seed)
    except KeyboardInterrupt:
        raise
    except BaseException:  # a panic in a Rust library is no Exception
        return f"{FAULT}: {traceback.format_exc(-3)}"


def _until_lost(trial, seeds):
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_send_outcomes, args=(trial, seeds, writer))
    child.start()
    writer.close()
    outcomes = {}
    try:
        for seed in seeds:
            if not reader.poll(SECONDS):
                outcomes[seed] = f"{FAULT}: hang"
                break
            outcomes[seed] = reader.recv()
    except EOFError:
        child.join()
        outcomes[seed] = f"{FAULT}: crash with status {child.exitcode}"
    finally:
        child.kill()
        child.join()
    return outcomes


def _send_outcomes(trial, seeds, writer):
    import resource  # which Windows lacks

    limit = psutil.Process().memory_info().vms + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for seed in seeds:
        writer.send(_outcome(trial, seed))
