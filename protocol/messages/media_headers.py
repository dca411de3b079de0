"""Reading the size of an image, a PDF or a recording from its base64, without decoding all of it.

Each function gives None for what it cannot measure. The libraries are imported on first use.
"""

import base64
import io
import logging
import math

_MAX_READS = 100_000  # a PDF's index takes two for each object
_MAX_READ_BYTES = 4 << 20
_MAX_INFLATED_BYTES = 1 << 19  # of one stream in a PDF
_MAX_INFLATION = 8  # the most that such a stream may hold, in sizes of the whole file

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings quote the file


class Base64File(io.RawIOBase):
    """Decodes only what is read, and fails once that is more than any header needs."""

    def __init__(self, text: str) -> None:
        self._text = text.replace("\n", "").replace("\r", "")
        self.size = (len(self._text) - self._text[-2:].count("=")) * 3 // 4
        self._position = 0
        self._reads_left = _MAX_READS
        self._bytes_left = _MAX_READ_BYTES

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self.size if size is None or size < 0 else min(self.size, start + size)
        length = max(0, end - start)
        self._reads_left -= 1
        self._bytes_left -= length
        if self._reads_left < 0 or self._bytes_left < 0:
            raise OSError("the header is too long")
        self._position += length
        groups = self._text[start // 3 * 4 : (end + 2) // 3 * 4]
        return base64.urlsafe_b64decode(groups + "==")[start % 3 :][:length]  # it takes both alphabets

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self.size)[whence] + offset)
        return self._position

    def tell(self) -> int:
        return self._position


def pixels(file: Base64File) -> tuple[int, int] | None:
    import imagesize  # type: ignore[import-untyped]

    file.seek(0)
    width, height = imagesize.get(file, exif_rotation=False)
    return (math.ceil(width), math.ceil(height)) if 0 < width < 2**32 and 0 < height < 2**32 else None


def pages(file: Base64File) -> int | None:
    import pypdf

    most = min(_MAX_INFLATED_BYTES, _MAX_INFLATION * file.size)
    limits = {
        f"{name}_maximum_output_length": most for name in ("zlib", "lzw", "run_length", "brotli", "array_based_stream")
    }
    try:
        file.seek(0)
        if b"%PDF-" not in file.read(1_024):
            return None
        with pypdf.apply_configuration(None, zlib_maximum_recovery_input_length=most, jbig2dec_binary=None, **limits):
            # Strict, because repairing a file costs far more than reading its index.
            count = int(pypdf.PdfReader(file, strict=True).root_object["/Pages"]["/Count"])  # type: ignore[arg-type, index]
    except Exception:  # a damaged file can raise anything
        return None
    return count if count > 0 else None


def seconds(file: Base64File) -> float | None:
    """The length of a sound, or of an MP4 video."""
    from tinytag import TinyTag

    try:
        file.seek(0)
        duration = TinyTag.get(file_obj=file, tags=False).duration  # type: ignore[arg-type]
    except Exception:
        return None
    return duration if duration and 0 < duration < math.inf else None
