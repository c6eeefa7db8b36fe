"""Keeping page faults from landing on a variant by chance.

glibc gives freed memory at the top of its heap back to the system. Whichever variant comes next then pays a page fault
for every 4 kB that it needs, so its time depends on what ran before it.
"""

import platform

import numpy as np

WARM_BYTES = 256 * 2**20
# Under glibc's smallest mmap threshold, so that the blocks come from the heap.
_BLOCK_BYTES = 64 * 2**10


def warm_heap() -> object:
    """Touch a stretch of heap and free all but its top block, which holds it in place for as long as it is kept."""
    if platform.system() != "Linux" or platform.libc_ver()[0] != "glibc":
        return object()
    blocks = [np.ones(_BLOCK_BYTES, np.uint8) for _ in range(WARM_BYTES // _BLOCK_BYTES)]
    return max(blocks, key=lambda block: block.__array_interface__["data"][0])
