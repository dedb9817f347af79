"""The images of a row: finding them, opening them as they are meant to be seen, and their thumbnails."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqport.errors import UsageError, explained

try:
    from PIL import Image, ImageOps
except ImportError:
    raise UsageError("Images need Pillow. Run: pip install pillow") from None

_THUMBNAIL = (320, 240)


def found(names: Sequence[str], folder: Path) -> tuple[tuple[str, ...], str | None]:
    """The paths of those that open, and what is wrong with the others."""
    paths, fault = [], None
    for name in names:
        path = folder / Path(name.replace("\\", "/")).expanduser()  # a table made on Windows has the other slash
        try:
            opened(path)
        except UsageError as error:
            fault = "a missing image" if isinstance(error.__cause__, FileNotFoundError) else "a broken image"
        else:
            paths.append(str(path.absolute()))
    return tuple(paths), fault


def opened(path: str | Path) -> Any:
    """In RGB, upright, and on white where it is transparent: a chart's black text would vanish on black."""
    with (
        explained(f"The image {path} does not open", "Restore it, or take it out of its row."),
        Image.open(path) as file,
    ):
        image = ImageOps.exif_transpose(file).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def thumbnail(path: str) -> str:
    """As a data address, for a page that fetches nothing."""
    image, content = opened(path), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
