"""Font fallback for class and file names: DejaVu Sans, then Noto Sans CJK, then escape sequences."""

import functools
import importlib.resources
import itertools

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import ImageFont

_DEFAULT_FAMILY = "DejaVu Sans"  # included in Matplotlib


def escape_missing_glyphs(text: str) -> str:
    r"""Replace each character that no font has with its escape sequence, such as `\u0e23`, so names stay distinct."""
    return "".join(character if _find_font_path(character) else ascii(character)[1:-1] for character in text)


def add_fallback_font(figure: Figure) -> None:
    """Add the CJK font to the font families of each non-ASCII text in `figure`."""
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_fontfamily([*text.get_fontfamily(), _DEFAULT_FAMILY, _register_cjk_font()])


def split_by_font(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """Split `text` into substrings, each with a font that has its glyphs. Pillow has no font fallback."""
    return [
        ("".join(characters), _load_font(path, size))
        for path, characters in itertools.groupby(escape_missing_glyphs(text), _find_font_path)
    ]


_load_font = functools.lru_cache(maxsize=8)(ImageFont.truetype)


def _get_cjk_font_path() -> str:
    """Return the path of a font with Chinese, Japanese and Korean glyphs. `jp` selects only regional variants."""
    return str(importlib.resources.files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf")


@functools.cache
def _register_cjk_font() -> str:
    """Make the CJK font known to Matplotlib, and return its family name."""
    font_manager.fontManager.addfont(_get_cjk_font_path())
    return font_manager.get_font(_get_cjk_font_path()).family_name


@functools.cache
def _find_font_path(character: str) -> str | None:
    paths = str(font_manager.findfont(_DEFAULT_FAMILY)), _get_cjk_font_path()
    return next((path for path in paths if font_manager.get_font(path).get_char_index(ord(character))), None)
