"""Ultralytics with mosaics, on one made-up box in each image. Only the benchmark runs it, since it is large."""

import os
import sys
from pathlib import Path

# Before its import: it would keep settings in the home folder, and ask the network for updates and fonts.
os.environ.update(YOLO_CONFIG_DIR=str(Path("settings").absolute()), YOLO_OFFLINE="true")
Path("settings/Ultralytics").mkdir(parents=True, exist_ok=True)
Path("settings/Ultralytics/Arial.ttf").touch()

from common import BATCH_SIZE, plain_loop_if_asked  # noqa: E402
from ultralytics import YOLO  # noqa: E402


def write_dataset(photos):
    for folder in ("yolo/images", "yolo/labels"):
        Path(folder).mkdir(parents=True, exist_ok=True)
    for file in sorted(Path(photos).rglob("*.jpg")):
        Path("yolo/images", file.name).write_bytes(file.read_bytes())
        Path("yolo/labels", f"{file.stem}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    Path("yolo.yaml").write_text(f"path: {Path('yolo').absolute()}\ntrain: images\nval: images\nnames: [thing]\n")


def on_train_start(trainer):
    plain_loop_if_asked(lambda: trainer.train_loader, lambda batch: batch["img"])


if __name__ == "__main__":
    write_dataset(sys.argv[1])
    model = YOLO("yolo11n.yaml")
    model.add_callback("on_train_start", on_train_start)
    options = {"imgsz": 320, "batch": BATCH_SIZE, "epochs": 1, "device": "cpu", "amp": False, "plots": False}
    # Or it would write into the git checkout that it is installed in.
    model.train(data="yolo.yaml", project=Path("runs").absolute(), **options)
