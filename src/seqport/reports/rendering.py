"""Fill the templates. Every value is escaped, so users' text stays text."""

import math
import os
import re
from statistics import fmean
from typing import Any

import jinja2
from markupsafe import Markup

from seqport.reports.predictions import ROUGE_LABELS
from seqport.reports.runs import show_setting
from seqport.version import __version__


def _language(text: str) -> str | None:
    """Chinese and Japanese share characters but draw them differently, and a browser must be told which."""
    return "ja" if re.search("[ぁ-ヺ]", text) else "zh" if re.search("[一-鿿]", text) else None


def _thumbnail(path: str) -> str:
    from seqport.data.images import thumbnail

    return thumbnail(path)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("seqport.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"language": _language, "show_setting": show_setting}
_TEMPLATES.filters |= {"thumbnail": _thumbnail, "file_name": os.path.basename}
_TEMPLATES.globals |= {"ROUGE_LABELS": ROUGE_LABELS, "fmean": fmean, "version": __version__}
_TEMPLATES.tests["finite"] = math.isfinite


def render(template: str, /, **values: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))
