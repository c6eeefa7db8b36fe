import enum
import multiprocessing
import pickletools
import socket
import struct

import numpy as np
import pytest

from transforms_bench.bench.workers import RemoteRunner
from transforms_bench.runtime.channel import send
from transforms_bench.runtime.model.messages import Remark, WorkerLost
from transforms_bench.runtime.model.names import RemarkKind, VariantId


def test_our_own_classes_arrive_as_they_were_sent():
    ours, theirs = multiprocessing.Pipe()
    send(ours, [VariantId("a", (("size", "8"),)), Remark(RemarkKind.UNSEEDED), (True, 1, 0.5)])
    variant, remark, numbers = theirs.recv()
    assert variant == VariantId("a", (("size", "8"),)) and remark.kind is RemarkKind.UNSEEDED
    assert list(map(type, numbers)) == [bool, int, float]


def test_a_message_names_neither_numpy_nor_the_users_classes():
    class Name(str, enum.Enum):
        MINE = "mine"

    array = np.arange(24, dtype=">i2").reshape(2, 3, 4).T
    ours, theirs = multiprocessing.Pipe()
    for _ in range(2):
        send(ours, [array, np.float32(0.5), np.int64(3), np.bool_(True), Name.MINE])
    assert not [text for _, text, _ in pickletools.genops(theirs.recv_bytes()) if "numpy" in str(text)]
    found, *plain = theirs.recv()
    assert np.array_equal(found, array) and found.flags.writeable
    assert [(type(one), one) for one in plain] == [(float, 0.5), (int, 3), (bool, True), (str, "mine")]


class Stalled(RemoteRunner):
    launch = connect = wait_ready = describe_death = None


@pytest.mark.parametrize("request_bytes, reply", [(10**7, b""), (1, struct.pack("!i", 1000) + b"half")])
def test_a_worker_that_stops_within_a_message_is_given_up(monkeypatch, request_bytes, reply):
    monkeypatch.setattr("transforms_bench.bench.workers._GRACE_S", 0)
    runner = Stalled(None, "worker", 1, None)
    folder = runner.new_folder()
    server = runner.listen(folder, "socket")
    with socket.socket(socket.AF_UNIX) as worker:
        worker.connect(f"{folder}/socket")
        runner.connection = runner.accept(server)
        worker.sendall(reply)
        with pytest.raises(WorkerLost, match="did not answer"):
            runner.load(bytes(request_bytes))
