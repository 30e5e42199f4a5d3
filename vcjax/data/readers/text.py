"""Text decoding for annotation files and manifests."""

import codecs
import io
import re
from pathlib import Path

from vcjax.console import get_logger
from vcjax.data.readers.annotations import MAX_DATASET_FILE_BYTES, check_file_size
from vcjax.errors import VcjaxError, format_truncated_list

logger = get_logger(__name__)

# The code pages in which Excel saves CSV: Windows (ANSI), Macintosh and MS-DOS.
_CODE_PAGES = (
    *(f"cp{code_page}" for code_page in (*range(1250, 1258), 850, 874, 932, 949)),
    *("gb18030", "big5hkscs", "mac_roman"),
)
# An undefined byte, or one of the six bytes that are Turkish letters in the otherwise identical Windows-1254.
_AMBIGUOUS_CHARACTER_PATTERN = re.compile("[\ufffdÐÝÞðýþ]")
_MIN_RELATIVE_CONFIDENCE = 0.7
_MAX_SAMPLE_CELLS = 2000
_ENCODING_HINT = 'Save it as UTF-8, which Excel calls "CSV UTF-8".'


def read_text(path: Path) -> str:
    """Decode a file as UTF-16 if it has that byte order mark, and otherwise as UTF-8 or, failing that, Windows-1252.

    Args:
        path: The file.

    Returns:
        The text without a byte order mark.

    Raises:
        VcjaxError: If the file is too large or binary, or its encoding is invalid or ambiguous.
    """
    content = check_file_size(path, MAX_DATASET_FILE_BYTES).read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_utf16 and b"\0" in content:
        raise VcjaxError(
            f"{path} contains the control code NUL, so it is binary or UTF-16 with no byte order mark. {_ENCODING_HINT}"
        )
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        if is_utf16 or content.startswith(codecs.BOM_UTF8):
            raise VcjaxError(f"{path} does not match its byte order mark ({error}). {_ENCODING_HINT}") from None
    return _decode_windows_1252(content, path)


def read_lines(path: Path) -> list[str]:
    """Decode a file with `read_text` and split it at any line ending.

    Args:
        path: The file.

    Returns:
        The lines without surrounding whitespace. Blank lines are kept, so that line numbers are preserved.
    """
    return [line.strip() for line in io.StringIO(read_text(path), newline=None)]


def _decode_windows_1252(content: bytes, path: Path) -> str:
    """Decode `content` as Windows-1252, unless chardet rates another code page as clearly more probable.

    A few class names are too little text to select a code page, so chardet is used only to reject Windows-1252.
    """
    import chardet  # Slow to import.

    cells = list(dict.fromkeys(cell for cell in re.findall(rb"[^,;\t\r\n]+", content) if not cell.isascii()))
    sample = b" %b " % b" ".join(cells[:_MAX_SAMPLE_CELLS])
    candidates = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CODE_PAGES)
    min_confidence = _MIN_RELATIVE_CONFIDENCE * candidates[0]["confidence"]
    plausible_decodings = {
        sample.decode(candidate["encoding"], "replace")
        for candidate in candidates
        if candidate["encoding"] and candidate["confidence"] >= min_confidence > 0
    }
    text = content.decode("cp1252", "replace")
    examples = format_truncated_list([repr(cell.decode("cp1252", "replace")[:60]) for cell in cells], 3)
    if _AMBIGUOUS_CHARACTER_PATTERN.search(text) or sample.decode("cp1252") not in plausible_decodings:
        raise VcjaxError(
            f"{path} is not UTF-8, and its code page is ambiguous: Windows-1252 gives {examples}. {_ENCODING_HINT}"
        )
    logger.info(f"Decoded {path} as Windows-1252, which gives {examples}.")
    return text
