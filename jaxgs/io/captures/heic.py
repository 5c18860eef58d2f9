"""HEIC photos as Pillow images, decoded by PyAV. This module needs Pillow, so it is imported on use."""

import contextlib
import itertools
import struct
from typing import Any

from PIL import ExifTags, Image, ImageFile

from jaxgs._common import extras
from jaxgs.io.captures import srgb
from jaxgs.io.captures.heif_items import Fields, Items

_DECODER = "jaxgs_heic"
_ALPHA_NAMES = (b"urn:mpeg:hevc:2015:auxid:1", b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha")
_UNSPECIFIED = 2  # among the numbers for primaries, transfer functions and matrices


class HeicFile(ImageFile.ImageFile):
    """The file's main photo, upright. Its pixels are decoded when they are first needed."""

    format = "HEIF"

    def _open(self) -> None:
        assert self.fp is not None
        items = Items(self.fp)
        photo = items.primary
        self._mode = "RGB" if _alpha(items, photo) is None else "RGBA"
        self._size = _stored_size(items, photo)
        for kind, content in items.properties[photo]:
            if kind == b"clap":
                self._size = _aperture(content, self._size)[2:]
            elif kind == b"irot" and content[0] % 2:
                self._size = self._size[::-1]
        if profile := _profile(items, photo):
            self.info["icc_profile"] = profile
        for item in items.sources(photo, b"cdsc"):
            if items.kinds[item] == b"Exif":
                data = items.data(item)
                with contextlib.suppress(SyntaxError, struct.error):  # damaged tags leave the pixels whole
                    self.getexif().load(data[4 + Fields(data).number(4) :])
        # The tag only repeats the turn that the photo's properties give, and that decoding applies.
        self.getexif().pop(ExifTags.Base.Orientation, None)
        tile: Any = (_DECODER, (0, 0, *self.size), 0, (items,))
        self.tile = [tile]


class _Decoder(ImageFile.PyDecoder):
    _pulls_fd = True

    def decode(self, buffer: Any) -> tuple[int, int]:
        av = extras.require("av", "heic")
        (items,) = self.args
        try:
            image = _picture(items, items.primary)
            if (alpha := _alpha(items, items.primary)) is not None:
                opacity = _picture(items, alpha).convert("L").resize(image.size)
                is_premultiplied = alpha in items.targets(items.primary, b"prem")
                image = Image.merge("RGBa" if is_premultiplied else "RGBA", [*image.split(), opacity]).convert("RGBA")
        except (av.FFmpegError, LookupError):
            raise ValueError("it is damaged or cut short") from None
        self.set_as_raw(image.tobytes())
        return -1, 0


Image.register_decoder(_DECODER, _Decoder)


def _picture(items: Items, item: int) -> Image.Image:
    """An item's RGB pixels, cropped, turned and mirrored as its properties say."""
    image = _joined_tiles(items, item)
    for kind, content in items.properties[item]:
        if kind == b"clap":
            left, top, width, height = _aperture(content, image.size)
            # Unlike `crop`, this is not bound by Pillow's limit on pixels.
            image = image.transform((width, height), Image.Transform.EXTENT, (left, top, left + width, top + height))
        elif kind == b"irot":
            image = image.rotate(90 * (content[0] % 4), expand=True)
        elif kind == b"imir":
            is_sideways = content[0] % 2
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT if is_sideways else Image.Transpose.FLIP_TOP_BOTTOM)
    return image


def _joined_tiles(items: Items, item: int) -> Image.Image:
    size = _stored_size(items, item)
    (columns, tiles) = _tiles(items, item)
    parts = (srgb.from_frame(_frame(items, tile, whole=item)) for tile in tiles[1:])
    first = srgb.from_frame(_frame(items, tiles[0], whole=item))
    if columns * first.width < size[0] or len(tiles) // columns * first.height < size[1]:
        raise ValueError("it is damaged: its tiles do not cover it")
    image = Image.new("RGB", size)
    for index, part in enumerate(itertools.chain([first], parts)):
        row, column = divmod(index, columns)
        image.paste(part, (column * first.width, row * first.height))
    return image


def _tiles(items: Items, item: int) -> tuple[int, list[int]]:
    """The number of columns, and the tiles row by row. Phones store a photo as a grid of small ones."""
    if items.kinds[item] == b"grid":
        return items.data(item)[3] + 1, items.targets(item, b"dimg")
    return 1, [item]


def _frame(items: Items, tile: int, whole: int) -> Any:
    """A tile as a frame of PyAV, tagged with the colour space that the file gives it."""
    if items.kinds[tile] != b"hvc1":
        raise ValueError(f"it holds a picture of the kind {items.kinds[tile].decode('latin-1')!r}: save it as JPEG")
    av = extras.require("av", "heic")
    codec = av.CodecContext.create("hevc", "r")
    codec.extradata = items.property(tile, b"hvcC")
    codec.options = {"err_detect": "explode"}  # by default, FFmpeg paints over damage
    frame = [*codec.decode(av.Packet(items.data(tile))), *codec.decode(None)][0]
    if tags := items.property(whole, b"colr", b"nclx") or items.property(tile, b"colr", b"nclx"):
        fields = Fields(tags[4:])
        frame.color_primaries, frame.color_trc, matrix = (fields.number(2) for _ in range(3))
        frame.colorspace = frame.colorspace if matrix == _UNSPECIFIED else matrix
        ranges = av.video.reformatter.ColorRange
        frame.color_range = ranges.JPEG if fields.number(1) & 0x80 else ranges.MPEG
    if _profile(items, whole):  # it takes the place of these two, and is applied to the whole photo
        frame.color_primaries = frame.color_trc = _UNSPECIFIED
    return frame


def _profile(items: Items, item: int) -> bytes:
    """The ICC profile of an item or else of its first tile, or no bytes."""
    holders = [item, *items.targets(item, b"dimg")[:1]]
    profiles = (items.property(holder, b"colr", kind)[4:] for holder in holders for kind in (b"prof", b"rICC"))
    return next(filter(None, profiles), b"")


def _alpha(items: Items, item: int) -> int | None:
    """The item that holds another's transparency. Other auxiliary items hold depths or HDR gains."""
    names = {each: items.property(each, b"auxC")[4:].partition(b"\0")[0] for each in items.sources(item, b"auxl")}
    return next((each for each, name in names.items() if name in _ALPHA_NAMES), None)


def _stored_size(items: Items, item: int) -> tuple[int, int]:
    fields = Fields(items.property(item, b"ispe"))
    fields.version()
    return fields.number(4), fields.number(4)


def _aperture(content: bytes, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """The left, top, width and height of the part that is shown. The file gives its offset from the middle."""
    fields = Fields(content)
    width, height, right, down = (fields.number(4, signed=True) / (fields.number(4) or 1) for _ in range(4))
    if not (0 < width <= size[0] and 0 < height <= size[1]):
        raise ValueError("it is damaged: it shows more than it holds")
    return int((size[0] - width) / 2 + right), int((size[1] - height) / 2 + down), round(width), round(height)
