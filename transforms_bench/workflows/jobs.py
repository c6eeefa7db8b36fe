"""A study's tasks, each with its samples."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from ..model.progress import Progress
from ..model.spec import Spec
from ..sources.cache import open_samples
from ..sources.sample_file import Samples
from ..study.plan import fit_to_data, plan
from ..study.schema import Study


@dataclass
class Job:
    spec: Spec
    samples: Samples


@contextlib.contextmanager
def open_jobs(study: Study, progress: Progress) -> Iterator[list[Job]]:
    specs = plan(study)
    with contextlib.closing(open_samples(study, [spec.kind for spec in specs], progress)) as file:
        jobs = [Job(spec, Samples(file, spec.kind, study.num_samples, study.like_for_like)) for spec in specs]
        for job in jobs:
            fit_to_data(job.spec, job.samples.collection.has_masks)
            if study.samples:
                job.samples.verify(study.shard_positions(len(job.samples)))
        yield jobs
