import itertools
import json
from pathlib import Path

import pytest
from support import make_record, saved

import transforms_bench
from transforms_bench.results import store
from transforms_bench.results.schema import Attempt, Row
from transforms_bench.runtime.model.messages import Progress, Remark, VariantInfo
from transforms_bench.runtime.model.names import RemarkKind, Span, VariantId

PATH = Path("run.json")


def under_way(samples):
    """A saver for which every call is due, and the benchmark that it saves."""
    record = make_record({"a": [1.0] * samples})
    record.benchmarks[0].finished = False
    saver = store.Saver(record, PATH, Progress(), itertools.count(0, store.SAVE_INTERVAL_S).__next__)
    saver.save()
    return saver, record.benchmarks[0]


def add_row(saver, benchmark, *attempts):
    benchmark.rows.append(Row("é\n", 0, 0, attempts or (Attempt(0, (5,)),)))
    saver.save_if_due()


def test_a_save_encodes_only_what_is_new(monkeypatch):
    sizes, encode = [], store.encode_json
    for samples in (1, 100_000):
        saver, benchmark = under_way(samples)
        before = PATH.stat()
        with monkeypatch.context() as patch:
            patch.setattr(store, "encode_json", lambda value: sizes.append(len(text := encode(value))) or text)
            add_row(saver, benchmark)
        assert PATH.stat().st_ino == before.st_ino and PATH.stat().st_size == before.st_size + sizes[-1] + 1
    assert sizes[0] == sizes[1] and len(saved(PATH).rows) == 100_001


def test_a_kill_at_any_byte_of_a_save_leaves_all_earlier_ones():
    saver, benchmark = under_way(1)
    for count in (1, 2):
        before = PATH.read_bytes()
        add_row(saver, benchmark)
        after = PATH.read_bytes()
        assert json.loads(after)["version"] == 4
        for written in range(len(before) - 2, len(after) + 1):
            Path("killed.json").write_bytes(after[:written] + before[written:])
            assert len(saved("killed.json").rows) == count + (written >= len(after) - 2)


def test_a_file_that_was_removed_or_cut_is_written_whole_again():
    saver, benchmark = under_way(1)
    for spoil in (PATH.unlink, lambda: PATH.write_bytes(PATH.read_bytes()[:-9])):
        spoil()
        add_row(saver, benchmark)
        assert saved(PATH) == benchmark


def test_a_variant_joins_with_nested_spans_and_an_unused_attempt():
    saver, benchmark = under_way(2)
    benchmark.variants.append(VariantInfo(VariantId("late"), {}, [Span("Choice", [Span("Blur"), Span("Flip")])]))
    unused, used = Attempt(1, (9000,), 8000, False, (None, 8500)), Attempt(1, (3000,), inner_ns=(2000, None))
    add_row(saver, benchmark, Attempt(0, (1000,)), unused, used)
    assert saved(PATH) == benchmark
    assert transforms_bench.load(PATH).times()["late"]["Total"] == pytest.approx([float("nan")] * 2 + [3], nan_ok=True)


def test_rechecks_that_were_undone_after_a_save_are_undone_in_a_file_of_version_2_that_a_kill_left():
    record, now = make_record({"a": [5]}), [0]
    record.version = 2
    row = record.benchmarks[0].rows[0]
    row.attempts, row.rechecks = (Attempt(0, (9000,), used=False), *row.attempts), 1
    saver = store.Saver(record, Path("run.json"), Progress(), lambda: now[0])
    saver.save()
    record.benchmarks[0].add_remarks([Remark(RemarkKind.ONE_SIDED)], 0)
    now[0] = 60
    saver.save_if_due()
    assert [attempt.used for attempt in saved("run.json").rows[0].attempts] == [True, False]
