"""Read a user's text file, however their editor saved it."""

from __future__ import annotations

import codecs
import os
import stat

from launcher.errors import Place, Refusal, notice

MAX_FILE_BYTES = 64 << 20

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def shown(path: str) -> str:
    """`path` as messages name it: relative, if it lies below the working directory."""
    here = os.getcwd().rstrip("/") + "/"
    return path.removeprefix(here) or "."


def read_text(path: str, max_bytes: int = MAX_FILE_BYTES) -> str:
    """The text of `path`, with no byte order mark, and `\\n` for every line end."""
    place = Place(shown(path))
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Refusal("this is not a regular file. Name a file.", place)
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > max_bytes:
                raise Refusal(f"the file is larger than the limit of {max_bytes >> 20} MiB. Split it.", place)
            data = file.read()
    except OSError as error:
        raise Refusal(f"cannot read the file: {error.strerror}. Check the path.", place) from None
    text = _decode(data, place)
    if "\0" in text:
        raise Refusal("this is not a text file. Save it as UTF-8 text.", place)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes, place: Place) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and len(data) >= 2 and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        place = place._replace(line=data.count(b"\n", 0, error.start) + 1)
    if encoding == "utf-8" and not data.startswith(codecs.BOM_UTF8):
        try:
            text = data.decode("cp1252")
        except UnicodeDecodeError:
            pass
        else:
            notice(f"{place}: not UTF-8, so read as Windows-1252. If accents look wrong, save it as UTF-8.")
            return text
    raise Refusal("the text is in an unknown encoding. Save the file as UTF-8.", place)
