"""How every figure is taken."""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(action):
    """The result is freed after the clock has stopped."""
    start = time.perf_counter()
    result = action()
    seconds = time.perf_counter() - start
    del result
    return seconds


def times_of(action, before=lambda: None, runs=30, seconds=3.0):
    """Of `runs` runs, or of as many as start within `seconds`."""
    times = []
    while len(times) < runs and sum(times) < seconds:
        before()
        times.append(timed(action))
    return times


def best_of(action, before=lambda: None, runs=30, seconds=3.0):
    return min(times_of(action, before, runs, seconds))


def median_of(action, before=lambda: None, runs=5, seconds=2.0):
    return statistics.median(times_of(action, before, runs, seconds))


def in_turns(ours, theirs, before=lambda: None, rounds=7, seconds=12.0):
    """Each returns the time of one run.

    Gives the medians of our time, of theirs, and of each round's ratio.
    """
    pairs = []
    while len(pairs) < 3 or (len(pairs) < rounds and sum(map(sum, pairs)) < seconds):
        before()
        mine = ours()
        before()
        pairs.append((mine, theirs()))
    return [statistics.median(column) for column in zip(*((a, b, b / a) for a, b in pairs))]


def against(action, peers, before=lambda: None):
    """As cells: our time, the name and time of the fastest of the peers in this process, and the ratio."""
    first = {name: (before(), timed(peer))[1] for name, peer in (peers | {"": action}).items()}
    fastest = min(peers, key=first.get)
    ours, theirs, ratio = in_turns(lambda: timed(action), lambda: timed(peers[fastest]), before)
    return [ms(ours), fastest, ms(theirs), f"{ratio:.2g}" if ratio < 1 else f"{ratio:.1f}"]


def compare_cpu(jobs):
    """Print CPU times in turns. Each job is its name, its action, and the name and the action of its peer."""

    def cpu_time(action):
        start = time.process_time()
        result = action()
        seconds = time.process_time() - start
        del result
        return seconds

    rows = []
    for job, action, peer, theirs in jobs:
        action(), theirs()
        turns = (functools.partial(cpu_time, each) for each in (action, theirs))
        ours, other, ratio = in_turns(*turns, rounds=9, seconds=4)
        rows.append([job, ms(ours), peer, ms(other), f"{1 / ratio:.2f}"])
    show(["CPU ms on one thread", "arrow-tfr", "Over", "Its time", "Ours over theirs"], rows)


def peak_of(code):
    """The most memory, in MB, of a new process that runs it."""
    report = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    command = [sys.executable, "-c", f"import arrow_tfr as tfr\n{code}\n{report}"]
    return int(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1]) * 1024 / 1e6


def run_with_folder(main):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        main(Path(folder))


def serve(jobs, folder):
    """The other end of `Peers`. A job, given the folder, returns an action for each peer."""
    actions = {}
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        if name == "time":
            answer = timed(actions[arguments[0]])
        else:
            answer = list(actions := jobs[name](folder, *arguments))
        print("answer", json.dumps(answer), flush=True)


class Peers(contextlib.AbstractContextManager):
    """A process of another environment, which is idle while we are timed."""

    def __init__(self, python, script, folder):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen(
            [python, script, folder], env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}, **pipes
        )

    def __exit__(self, *_):
        self._process.communicate()

    def ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answers = (line for line in self._process.stdout if line.startswith("answer "))
        return json.loads(next(answers).removeprefix("answer "))

    def against(self, action, job, before=lambda: None):
        """Our time, the fastest peer's name and time, and the ratio. All run once untimed first."""
        first = {}
        for name in self.ask(*job):
            before()
            first[name] = self.ask("time", name)
        close = [name for name, seconds in first.items() if seconds < 2 * min(first.values())]
        fastest = (
            min(close, key=lambda name: (before(), self.ask("time", name))[1]) if close[1:] else close[0]
        )
        before()
        action()
        ours, theirs, ratio = in_turns(lambda: timed(action), lambda: self.ask("time", fastest), before)
        return ours, fastest, theirs, ratio


def show(header, rows):
    """As a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def ms(seconds):
    return f"{seconds * 1000:,.0f}"
