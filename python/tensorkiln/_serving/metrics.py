"""What a replica counts, and the Prometheus text format."""

import bisect
import itertools
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_HISTOGRAMS: dict[str, tuple[str, Sequence[float]]] = {
    "request_seconds": ("From reading an inference request to its reply.", _SECONDS),
    "queue_seconds": ("How long a request waited for its batch to start.", _SECONDS),
    "run_seconds": ("How long a run of the engine took.", _SECONDS),
    "batch_requests": ("The requests in a run of the engine.", (1, 2, 4, 8, 16, 32, 64, 128)),
}


@dataclass(frozen=True)
class Counts:
    """One replica's totals since it started."""

    replica: str
    statuses: dict[int, int]
    buckets: dict[str, list[int]]
    sums: dict[str, float]


class Metrics:
    """Any thread may call these."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._statuses: Counter[int] = Counter()
        self._buckets = {name: [0] * (len(bounds) + 1) for name, (_, bounds) in _HISTOGRAMS.items()}
        self._sums = dict.fromkeys(_HISTOGRAMS, 0.0)

    def count_request(self, status: int) -> None:
        with self._lock:
            self._statuses[status] += 1

    def observe(self, histogram: str, value: float) -> None:
        with self._lock:
            self._buckets[histogram][bisect.bisect_left(_HISTOGRAMS[histogram][1], value)] += 1
            self._sums[histogram] += value

    def counts(self, replica: str) -> Counts:
        with self._lock:
            buckets = {name: list(counts) for name, counts in self._buckets.items()}
            return Counts(replica, dict(self._statuses), buckets, dict(self._sums))


def write_metrics(model: str, replicas: Sequence[Counts]) -> str:
    """Each replica has series of its own, so that no counter falls when one is replaced."""
    lines = []

    def family(name: str, kind: str, help: str) -> None:
        lines.extend([f"# HELP kiln_{name} {help}", f"# TYPE kiln_{name} {kind}"])

    def sample(name: str, value: float, **labels: object) -> None:
        pairs = ",".join(f'{label}="{text}"' for label, text in {"model": model, **labels}.items())
        lines.append(f"kiln_{name}{{{pairs}}} {value}")

    family("replicas", "gauge", "The replicas that answered.")
    sample("replicas", len(replicas))
    family("requests_total", "counter", "Inference requests, by HTTP status.")
    for counts in replicas:
        for status, count in sorted(counts.statuses.items()):
            sample("requests_total", count, replica=counts.replica, status=status)
    for name, (help, bounds) in _HISTOGRAMS.items():
        family(name, "histogram", help)
        for counts in replicas:
            for bound, total in zip([*bounds, "+Inf"], itertools.accumulate(counts.buckets[name]), strict=True):
                sample(f"{name}_bucket", total, replica=counts.replica, le=bound)
            sample(f"{name}_sum", counts.sums[name], replica=counts.replica)
            sample(f"{name}_count", sum(counts.buckets[name]), replica=counts.replica)
    return "\n".join(lines) + "\n"
