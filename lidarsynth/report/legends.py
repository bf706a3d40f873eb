"""The legends of colourings and overlays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import escape

from lidarsynth.array_types import U8

type Swatches = Mapping[str, Iterable[int]]
"""sRGB colours by name."""

FLOW_ARROW_NOTE = "Each arrow runs from a point to its position one frame later, at true length."


@dataclass(frozen=True, eq=False)
class ColourScale:
    """A colour map over the values from 0 to a maximum."""

    table: U8
    """(n, 3) sRGB."""
    unit: str
    max_label: str


@dataclass(frozen=True, eq=False)
class Legend:
    """The meaning of one colouring's colours."""

    swatches: Swatches = field(default_factory=dict)
    scale: ColourScale | None = None
    note: str = ""

    def format_html(self) -> str:
        """Format the legend as HTML, with all text escaped."""
        html = escape(self.note)
        if scale := self.scale:
            stops = ",".join(map(format_css_colour, scale.table[::18]))
            html += (
                '<div style="height:10px;border-radius:5px;'
                f'background:linear-gradient(90deg,{stops})"></div>'
                '<div style="display:flex;justify-content:space-between"><span>0</span>'
                f"<span>{escape(scale.unit)}</span><span>{scale.max_label}</span></div>"
            )
        return html + format_swatches(self.swatches)


def format_swatches(swatches: Swatches) -> str:
    """Format `swatches` as HTML, with the names escaped."""
    items = "".join(
        '<div><span style="display:inline-block;width:10px;height:10px;border-radius:5px;'
        f'margin-right:6px;background:{format_css_colour(colour)}"></span>{escape(name)}</div>'
        for name, colour in swatches.items()
    )
    return f'<div style="columns:2;overflow-wrap:anywhere">{items}</div>' if items else ""


def format_table(rows: Mapping[str, object]) -> str:
    """Format names and values as an escaped HTML table. Empty values are omitted."""
    cells = "".join(
        '<tr><td style="opacity:.6;padding-right:1em;vertical-align:top;white-space:nowrap">'
        f'{escape(name)}</td><td style="overflow-wrap:anywhere">{escape(str(value))}</td></tr>'
        for name, value in rows.items()
        if value not in (None, "")
    )
    return f"<table>{cells}</table>"


def format_css_colour(colour: Iterable[int]) -> str:
    """Format an sRGB colour as #rrggbb."""
    return "#" + bytes(colour).hex()
