import enum
import multiprocessing
import pickletools

import numpy as np

from transforms_bench.runtime.channel import send
from transforms_bench.runtime.model.messages import Remark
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
