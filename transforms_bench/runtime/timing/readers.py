"""The calls that read and decode, and those that draw from a source of randomness whose state cannot be read."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from ..tree import paths
from ..tree.nodes import Node
from ..tree.paths import KeyPath

# By module, and by any class in it. Those that a script has not imported, or that its release lacks, are passed over.
READERS = {
    "PIL.Image": "open",
    "numpy": "load",
    "numpy.lib.npyio:NpzFile": "__getitem__",
    "cv2": "imread imdecode",
    "cv2:VideoCapture": "__init__ open read grab retrieve set release",
    "torchvision.io": "read_file read_image decode_image decode_jpeg decode_png read_video",
    "torchvision.io:VideoReader": "__init__ __next__ seek",
    "torchvision.datasets.video_utils": "read_video",
    "torchcodec.decoders:VideoDecoder": "__init__ __getitem__ get_frame_at get_frames_at get_frames_in_range "
    "get_frame_played_at get_frames_played_at get_frames_played_in_range get_all_frames",
    "decord:VideoReader": "__init__ __getitem__ get_batch next seek seek_accurate skip_frames",
    "av": "open",
    "av.container:InputContainer": "decode demux seek close",
    "av:Packet": "decode",
    "av:VideoFrame": "to_ndarray to_image",
    "h5py:File": "__init__ close",
    "h5py:Group": "__getitem__",
    "h5py:Dataset": "__getitem__ __array__ read_direct",
    "nibabel": "load",
    "nibabel.arrayproxy:ArrayProxy": "__array__ __getitem__",
    "tifffile": "imread",
}
# After these, what a step draws does not follow from the state in which it found the generators. NumPy's unseeded
# generators get their seeds through `_urandom`.
ENTROPY = {
    "random": "_urandom seed setstate",
    "random:Random": "seed",
    "numpy.random": "seed set_state",
    "torch": "manual_seed set_rng_state",
    "os": "urandom",
    "cv2": "randn randu randShuffle",
}


def places_of(table: dict[str, str]) -> Iterator[tuple[Node, KeyPath]]:
    for where, names in table.items():
        module_name, _, class_name = where.partition(":")
        holder = sys.modules.get(module_name)
        if holder and class_name:
            holder = vars(holder).get(class_name)
        for name in names.split() if holder else ():
            if name in vars(holder):
                yield Node(holder), (paths.Key(paths.ATTRIBUTE, name),)


def pillow_decoders() -> Iterator[tuple[Node, KeyPath]]:
    """Some of its formats, such as WebP and TIFF, decode in a method of their own."""
    module = sys.modules.get("PIL.ImageFile")
    classes = [module.ImageFile] if module else []
    for kind in classes:
        classes += [subclass for subclass in kind.__subclasses__() if subclass not in classes]
        if "load" in vars(kind):
            yield Node(kind), (paths.Key(paths.ATTRIBUTE, "load"),)
