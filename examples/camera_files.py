"""Put a pretrained ResNet-50, its labels and two photographs in the current folder.

Run it as `python -m examples.camera_files`. The photographs are samples from scikit-learn (by
danielbuechele on Flickr, under CC BY 2.0) and from Matplotlib.
"""

import shutil
from importlib.resources import files
from pathlib import Path

import matplotlib

from examples.label_photos import pretrained_classifier


def save_photographs(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for sample in (
        files("sklearn.datasets.images") / "china.jpg",
        Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg"),
    ):
        (folder / sample.name).write_bytes(sample.read_bytes())


if __name__ == "__main__":
    for path in pretrained_classifier():
        shutil.copy(path, ".")
    save_photographs(Path("photos"))
    print("Saved resnet50.onnx, resnet50.labels.txt and photos/.")
