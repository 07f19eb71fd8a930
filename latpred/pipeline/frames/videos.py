"""Reads the frames of a local video with PyAV."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from latpred.errors import UsageError, cause_of
from latpred.graph.structure import Array
from latpred.pipeline.frames.images import BadFrameError, ImageInput, check_pixels

_MOST_PIXELS = 36_000_000  # 8K. A decoder holds a dozen frames or more
_MOST_AWAITED = 64
_LIMIT = {"max_pixels": str(_MOST_PIXELS)}
# FFmpeg gets an open file, no protocol to open another, and no format that is a list of others.
_LOCAL_ONLY = {
    "protocol_whitelist": "none",
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,m4v,flv,ogg,asf,mxf,nut,ivf,"
    "h264,hevc,mjpeg,mpjpeg,jpeg_pipe,yuv4mpegpipe",
}


def video_frames(path: Path, wanted: ImageInput) -> Iterator[tuple[str, Array | BadFrameError]]:
    """Each frame's name, with its tensor or with what is wrong with it."""
    try:
        with (
            path.open("rb", buffering=0) as file,
            av.open(
                file, "r", options=_LIMIT, container_options=_LOCAL_ONLY, metadata_errors="replace"
            ) as container,
        ):
            yield from _frames(container, str(path), wanted)
    except (av.FFmpegError, OSError) as error:
        if path.is_fifo() and not isinstance(error, PermissionError):
            raise UsageError(
                f"The pipe {path} has ended, or carries no video. Check that the program which "
                "writes to it is running, and gives a format that can stream, such as Matroska."
            ) from None
        cause = "it is damaged, or holds something else"
        cause = cause_of(error) if isinstance(error, PermissionError) else cause
        raise UsageError(
            f"{path} cannot be read as a video ({cause}). Give images, a folder of them, a video "
            "such as an .mp4 file, or an .npy or .npz file. A playlist is not followed."
        ) from None


def _frames(
    container: InputContainer, name: str, wanted: ImageInput
) -> Iterator[tuple[str, Array | BadFrameError]]:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise UsageError(f"{name} holds no video that can be decoded. Convert it to H.264.")
    check_pixels(name, stream.width, stream.height, _MOST_PIXELS)
    # Otherwise a decoder paints over damage, and does not say so. Its threads drop errors too.
    stream.codec_context.options = {**_LIMIT, "err_detect": "explode", "threads": "1"}
    scaler, aspect = VideoReformatter(), stream.sample_aspect_ratio or Fraction(1)
    for index, frame in enumerate(_decoded(container, stream)):
        source = f"{name}#{index}"
        if frame is None or frame.is_corrupt:
            limit = f"the limit of {_MOST_PIXELS // 10**6} million pixels"
            text = f"Frame {index} of {name} is damaged, or past {limit}. Encode the video again."
            yield source, BadFrameError(text)
            continue
        shown = max(round(frame.width * min(aspect, Fraction(4))), 1), frame.height
        width, height = wanted.least_size(*shown)
        pixels = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray()
        image = Image.fromarray(pixels).rotate(frame.rotation, expand=True)
        yield source, wanted.convert(image, source)


def _decoded(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame | None]:
    """None stands for a frame that was lost, at its place in the order of showing."""
    # Around damage, a decoder also drops frames without a word. Elsewhere a packet that gives no
    # frame is no loss: it may be half of one, or be trimmed off.
    is_hurt, awaited = False, dict[int, bool]()  # by a frame's time, whether it is near damage
    try:
        for packet in container.demux(stream):
            frames = _frames_in(packet, stream)
            is_hurt = frames is None or (is_hurt and not packet.is_keyframe)
            if packet.pts is not None and len(awaited) < _MOST_AWAITED:
                awaited[packet.pts] = False
            elif frames is None:
                yield None
            awaited = dict.fromkeys(awaited, True) if is_hurt else awaited
            for frame in frames or ():
                if (now := frame.pts) is not None:
                    yield from [None] * sum(near for at, near in awaited.items() if at < now)
                    awaited = {at: near for at, near in awaited.items() if at > now}
                yield frame
    except av.FFmpegError:  # the file breaks off
        yield None
    yield from [None] * sum(awaited.values())


def _frames_in(packet: Any, stream: av.VideoStream) -> list[av.VideoFrame] | None:
    try:
        return None if packet.is_corrupt else stream.decode(packet)
    except av.FFmpegError:
        return None
