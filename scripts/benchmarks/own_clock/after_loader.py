"""Costly work in the training process:  after_loader.py FOLDER webdataset|nodes

WebDataset has it in a .map after its loader. torchdata.nodes has no DataLoader at all.
"""

import sys
import tarfile
from pathlib import Path

import torch
from clock import Clock, small_network
from PIL import Image
from torchvision import transforms

FILES = sorted(Path(sys.argv[1]).rglob("*.jpg"))
CROP = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
BLUR = transforms.GaussianBlur(5)


def with_webdataset():
    import webdataset

    with tarfile.open("shard.tar", "w") as shard:
        for number, file in enumerate(FILES):
            shard.add(file, f"{number:06}.jpg")
    stream = webdataset.WebDataset("shard.tar", shardshuffle=False).decode("pil").to_tuple("jpg").map_tuple(CROP)
    return webdataset.WebLoader(stream, batch_size=16, num_workers=1).map(lambda batch: BLUR(batch[0]))


def with_nodes():
    from torchdata import nodes

    images = nodes.ParallelMapper(nodes.IterableWrapper(FILES), lambda file: CROP(Image.open(file).convert("RGB")), 1)
    return nodes.Loader(nodes.Mapper(nodes.Batcher(images, 16), torch.stack))


if __name__ == "__main__":
    feed = {"webdataset": with_webdataset, "nodes": with_nodes}[sys.argv[2]]()
    model = small_network()
    clock = Clock()
    clock.begin()
    for _ in range(6):
        for images in feed:
            with clock.step():
                model(images).sum().backward()
    clock.print_share()
