"""The workers' native libraries run more threads than there are processors, and those take turns."""

from ...model.enums import WatchFindingKind
from ...model.watching import ThreadUse, WorkerTrace
from ..evidence import Evidence, finding, share
from ..summary import LoaderFinding

# Of a worker's processor time: what its helpers must use, and how long its threads must queue.
_LEAST_HELPERS_SHARE = 0.25
_LEAST_QUEUED_SHARE = 0.25
_LEAST_CPU_NS = 100_000_000
_CALLS = {"torch": "torch.set_num_threads(1)", "OpenCV": "cv2.setNumThreads(0)"}


def has_busy_helpers(traces: list[WorkerTrace]) -> bool:
    return any(trace.threads and _helpers_are_busy(trace.threads) for trace in traces)


def _helpers_are_busy(use: ThreadUse) -> bool:
    return use.cpu_ns >= _LEAST_CPU_NS and share(use.helpers_cpu_ns, use.cpu_ns) >= _LEAST_HELPERS_SHARE


def find(evidence: Evidence) -> LoaderFinding | None:
    loader = evidence.loader
    uses = [trace.threads for trace in loader.traces if trace.threads and _helpers_are_busy(trace.threads)]
    if not uses or not evidence.is_waited_for:
        return None
    use = max(uses, key=lambda one: one.cpu_ns)
    threads = 1 + use.busy_helpers
    workers = loader.facts.workers
    processors = evidence.process.processors
    if threads * workers <= processors or use.queued_ns < _LEAST_QUEUED_SHARE * use.cpu_ns:
        return None
    libraries = {name: count for name, count in use.settings.items() if count > 1 and name in _CALLS}
    settings = "".join(f" {name} is set to {count} threads there." for name, count in libraries.items())
    text = (
        f"Each worker keeps {threads} threads busy, which makes {threads * workers} on {processors:g} "
        f"processors. They wait for a free processor {share(use.queued_ns, use.queued_ns + use.cpu_ns):.0%} of the "
        f"time in which they could run.{settings}"
    )
    if libraries:
        remedy = (
            f"Give each worker one thread: call {' and '.join(map(_CALLS.__getitem__, libraries))} in worker_init_fn."
        )
    else:
        remedy = "Give each worker one thread: set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1 before Python starts."
    line = loader.facts.worker_init_line or loader.facts.made_line
    return finding(WatchFindingKind.OVERSUBSCRIBED, text, line, remedy)
