"""Label photographs with a pretrained ResNet-50 that is split across two hosts.

It needs `pip install "latpred[example]"` and `latpred profile --device local`. The first run
downloads the model from Hugging Face, about 100 MB, and exports it to your cache folder.
"""

import argparse
import sys
import warnings
from io import BytesIO
from pathlib import Path

import platformdirs

import latpred
from latpred.files import write_atomically

MODEL = "microsoft/resnet-50"


def pretrained_classifier() -> tuple[Path, Path]:
    """An ONNX file, from `image` to `scores`, and a file with a label on each line.

    The model was trained with `resize=256, normalize="imagenet"`.
    """
    folder = platformdirs.user_cache_path("latpred", ensure_exists=True)
    model, labels = folder / "resnet50.onnx", folder / "resnet50.labels.txt"
    if not (model.exists() and labels.exists()):
        _export(model, labels)
    return model, labels


def _export(model: Path, labels: Path) -> None:
    try:
        import torch
        from transformers import ResNetForImageClassification
    except ImportError:
        sys.exit('Exporting the model needs PyTorch and Transformers. Install "latpred[example]".')

    network = ResNetForImageClassification.from_pretrained(MODEL, return_dict=False).eval()
    with BytesIO() as file, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, 224, 224),),
            file,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["scores"],
            opset_version=17,
            dynamo=False,
        )
        write_atomically(model, file.getvalue())
    names = [name.partition(",")[0] for _, name in sorted(network.config.id2label.items())]
    write_atomically(labels, "".join(f"{name}\n" for name in names).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", help="Images, folders of them, or videos.")
    parser.add_argument("--cluster", default=Path(__file__).with_name("two_hosts.toml"))
    arguments = parser.parse_args()
    model, labels = pretrained_classifier()
    names = labels.read_text(encoding="utf-8").splitlines()
    with latpred.Pipeline(
        model,
        arguments.cluster,
        objective="throughput",
        encoding="int8",
        resize=256,
        normalize="imagenet",
        inputs=arguments.photos,  # samples, which show how far the tensors compress
        skip_damaged=True,
        on_event=lambda event: print(event.text, file=sys.stderr),
    ) as pipeline:
        print("Hosts:", " -> ".join(dict.fromkeys(pipeline.plan.placement.values())))
        for source, outputs in pipeline.map_with_sources(arguments.photos):
            print(f"{source}: {names[outputs['scores'].argmax()]}")


if __name__ == "__main__":
    try:
        main()
    except latpred.LatpredError as error:
        sys.exit(str(error))
