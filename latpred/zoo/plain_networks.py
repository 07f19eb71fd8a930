"""Networks made of ordinary convolutions: LeNet, AlexNet, VGG, SqueezeNet, ResNet and YOLOv2."""

from latpred.errors import ModelError
from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor
from latpred.zoo.blocks import residual, scaled

RESNET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def _classifier(b: GraphBuilder, x: Tensor, hidden: tuple[int, int], classes: int) -> Tensor:
    for features in hidden:
        x = b.dense(x, features, activation="relu")
    return b.dense(x, classes)


def lenet(b: GraphBuilder, x: Tensor, width: float, classes: int) -> Tensor:
    """LeNet-5."""
    for channels, padding in ((6, 2), (16, 0)):
        x = b.max_pool(
            b.conv(x, scaled(channels * width, 1), 5, padding=padding, activation="relu")
        )
    return _classifier(b, x, (scaled(120 * width, 1), scaled(84 * width, 1)), classes)


def alexnet(b: GraphBuilder, x: Tensor, width: float, classes: int) -> Tensor:
    """AlexNet."""
    x = b.max_pool(b.conv(x, scaled(64 * width), 11, 4, padding=2, activation="relu"), 3)
    x = b.max_pool(b.conv(x, scaled(192 * width), 5, activation="relu"), 3)
    for channels in (384, 256, 256):
        x = b.conv(x, scaled(channels * width), 3, activation="relu")
    return _classifier(b, b.max_pool(x, 3), (scaled(4096 * width),) * 2, classes)


def vgg16(b: GraphBuilder, x: Tensor, width: float, classes: int) -> Tensor:
    """VGG-16."""
    for channels, repeats in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(repeats):
            x = b.conv(x, scaled(channels * width), 3, activation="relu")
        x = b.max_pool(x)
    return _classifier(b, x, (scaled(4096 * width),) * 2, classes)


def squeezenet(b: GraphBuilder, x: Tensor, width: float, classes: int) -> Tensor:
    """SqueezeNet 1.1."""
    x = b.conv(x, scaled(64 * width), 3, 2, padding=0, activation="relu")
    for stage in ((16, 16), (32, 32), (48, 48, 64, 64)):
        x = b.layer("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
        for channels in stage:
            squeezed = b.conv(x, scaled(channels * width), activation="relu")
            expanded = scaled(4 * channels * width)
            x = b.concat(*(b.conv(squeezed, expanded, k, activation="relu") for k in (1, 3)))
    return b.layer("Flatten", b.global_average_pool(b.conv(x, classes, activation="relu")))


def resnet(b: GraphBuilder, x: Tensor, width: float, classes: int, depth: int) -> Tensor:
    """A ResNet."""
    x = b.max_pool(b.conv(x, scaled(64 * width), 7, 2, activation="relu"), 3, 2, 1)
    for stage, repeats in enumerate(RESNET_BLOCKS[depth]):
        channels = scaled(64 * 2**stage * width)
        for index in range(repeats):
            stride = 2 if stage and not index else 1
            if depth < 50:
                y = b.conv(b.conv(x, channels, 3, stride, activation="relu"), channels, 3)
            else:
                y = b.conv(x, channels, activation="relu")
                y = b.conv(b.conv(y, channels, 3, stride, activation="relu"), 4 * channels)
            x = residual(b, x, y, stride, "relu")
    return b.dense(b.global_average_pool(x), classes)


def yolov2(b: GraphBuilder, x: Tensor, width: float, classes: int) -> Tensor:
    """YOLOv2."""

    def conv(x: Tensor, channels: int, kernel: int) -> Tensor:
        return b.conv(x, scaled(channels * width), kernel, activation="leaky_relu")

    if x.shape[2] % 32:
        raise ModelError("The resolution of yolov2 must be a multiple of 32, such as 416.")
    fine = x
    for stage, repeats in enumerate((1, 1, 3, 3, 5, 5)):
        fine = x
        x = b.max_pool(x) if stage else x
        for index in range(repeats):
            x = conv(x, 16 << stage, 1) if index % 2 else conv(x, 32 << stage, 3)
    x = conv(conv(x, 1024, 3), 1024, 3)
    # The passthrough stacks each 2×2 patch of the finer map along the channels.
    fine = conv(fine, 64, 1)
    batch, _, rows, columns = x.shape
    patches = b.transpose(b.reshape(fine, batch, -1, rows, 2, columns, 2), 0, 3, 5, 1, 2, 4)
    x = conv(b.concat(b.reshape(patches, batch, -1, rows, columns), x), 1024, 3)
    return b.conv(x, 5 * (5 + classes))
