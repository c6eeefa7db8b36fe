"""The last check of a script: it runs again in fresh processes, with and without the written file."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from ...analysis.sameness import Mismatch, PixelLimit, require_same_samples
from ...analysis.tuning import Tuned
from ...model.enums import Agreement
from ...model.errors import InputError
from ...model.interfaces import Progress, Runner, StepFailed, WorkerLost
from ...model.snapshot import Snapshot
from ...runtime.attach.applying import variable_set
from ...runtime.worker.remote import start
from ...study.schema import Study
from ...study.specs import make_specs
from ..jobs import Job, job_on_own_samples
from ..run import TaskRun, run_study
from ..scripts.command import TrainingCommand, commands_of
from ..scripts.runner import ScriptRunner
from .loader_gain import TIMING, add_loader_gain
from .original import CHECKED_SAMPLES


def check_real_script(study: Study, tuned: Tuned, limit: PixelLimit, progress: Progress) -> None:
    """Gives `tuned` the gain of the whole loader. It raises Mismatch where the file must not be written."""
    progress.say("Running the script with and without the new file ...")
    # Or a set of names would be in another order in each process.
    with tempfile.TemporaryDirectory() as folder, variable_set("PYTHONHASHSEED", os.getenv("PYTHONHASHSEED") or "0"):
        file = Path(folder, "being_tuned.py")
        file.write_text(tuned.code or "", encoding="utf-8")
        what = {name: getattr(study.what, name) for name in ("script", "script_args", "command", "nth_loader")}
        options = {"seed": study.data.seed, "time_limit": study.process.time_limit, "num_samples": CHECKED_SAMPLES}
        both = Study(**what, **options, **TIMING, apply=str(file))
        try:
            _check(both, tuned, limit, progress)
        except (InputError, StepFailed, WorkerLost) as error:
            raise Mismatch(str(error).rstrip(".")) from None


def _check(study: Study, tuned: Tuned, limit: PixelLimit, progress: Progress) -> None:
    without, with_file = commands_of(study)
    samples: list[list[Snapshot]] = []

    def measure(task: TaskRun) -> None:
        # The epochs come first, since workers inherit the files that fetching opens.
        add_loader_gain(tuned, task, study, progress)
        samples.extend(_samples_of(placement.runner, task.job) for placement in task.variants.placements)

    try:
        if run_study(study, progress, measure_task=measure, whole_batches=False).interrupted:
            raise KeyboardInterrupt
    except InputError as error:
        progress.say(f"{error}\nRunning it once after the other ...")
        samples = [_samples_alone(command, study, progress) for command in (without, with_file)]
        tuned.notes.append(
            "Two of the script did not run at once, so its loader was not timed. `watch --apply` does so."
        )
    found = require_same_samples(samples[0], samples[1], limit, lambda: _samples_alone(without, study, progress))
    tuned.checked_on_script = found != Agreement.UNCHECKED
    if tuned.checked_on_script:
        tuned.outputs = Agreement.worst([tuned.outputs, found])
    else:
        tuned.notes.append("Two fresh runs of the script could not be compared, even from the same seeds.")


def _samples_of(runner: Runner, job: Job) -> list[Snapshot]:
    if job.spec.draw:
        job.spec.draw.audits_batches = False  # The promise ends where the Dataset does.
    runner.select(job.spec)
    snapshots = []
    for position in range(min(job.positions_for(CHECKED_SAMPLES), len(job.source))):
        runner.load(job.source[position])
        snapshots.append(runner.snapshot(0, position))
    return snapshots


def _samples_alone(command: TrainingCommand, study: Study, progress: Progress) -> list[Snapshot]:
    (spec,) = make_specs(study.what, study.process, study.data)
    spec.whole_batches = False
    runner: Any = ScriptRunner(command, study, progress)
    with contextlib.ExitStack() as stack:
        stack.callback(runner.stop)
        start([runner])
        return _samples_of(runner, job_on_own_samples(spec, [runner]))
