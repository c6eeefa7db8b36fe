"""WebDataset with a shuffle buffer. With `batched`, it makes its own batches."""

import sys
import tarfile
from pathlib import Path

import webdataset
from common import BATCH_SIZE, TRAINING, train

if __name__ == "__main__":
    with tarfile.open("shard.tar", "w") as shard:
        for number, file in enumerate(sorted(Path(sys.argv[1]).rglob("*.jpg"))):
            shard.add(file.resolve(), f"{number:06}.jpg")
    stream = webdataset.WebDataset("shard.tar", shardshuffle=False, empty_check=False).shuffle(100).decode("pil")
    stream = stream.to_tuple("jpg", "__key__").map_tuple(TRAINING, lambda key: int(key) % 2)
    if "batched" in sys.argv:
        train(webdataset.WebLoader(stream.batched(BATCH_SIZE), batch_size=None, num_workers=1))
    else:
        train(webdataset.WebLoader(stream, batch_size=BATCH_SIZE, num_workers=1))
