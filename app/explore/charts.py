"""The page as it opens, in Embedding Atlas's terms: the pictures, the map and the filters."""

import html
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lexiscope.queries.overview import Overview

NEIGHBOURS = 20
MAX_POINTS = 2000  # the map is SVG, as Atlas's own needs WebGPU
_MAX_CATEGORIES, _MAX_COLOURS = 100, 20
_PAGE_SIZE = 60
_FILTERS = ["outcome", "label", "split", "true_class", "prediction", "in_training", "probability"]
_FILTERS += ["score", "group_id"]
_PICTURE = '<img src="pictures/{{ picture }}" loading="lazy" style="width: 100%; aspect-ratio: 1">'
# Liquid templates. Every text of the user's must pass through `escape`.
_CARD = """<div class="card">PICTURE
<p>{{ image_id | escape }}</p>
<p><b>{{ label | escape }}</b> {{ split | escape }}</p>
{% if outcome %}<p class="{% if outcome == 'error' %}error{% endif %}">
predicted {{ prediction | escape }}{% if true_class %}, is {{ true_class | escape }}{% endif %}
</p>{% endif %}
{% if nearness == 0 %}<p><b>the image asked about</b></p>
{% elsif nearness %}<p>similarity {{ similarity | round: 3 }}</p>{% endif %}
<p><a href="ROOTnear/{{ picture }}/">Neighbours</a></p></div>"""
HEAD = """<title>Lexiscope</title><link rel="icon" href="data:,"><style>
.grid:has(.card) { grid-template-columns: repeat(auto-fill, minmax(160px, 1fr)) !important }
.grid > div:has(.card) > button, [data-highlight]:has(.card) { width: 100%; height: 100% }
.card p { margin: 2px 6px; font-size: 12px; line-height: 15px; overflow-wrap: anywhere }
.card a { color: #2563eb; text-decoration: underline }
.card .error { color: #dc2626; font-weight: bold }
/* A clicked card must not look selected, as only the filters decide what is saved. */
button:has(.card) { box-shadow: none !important; border-color: #94a3b855 !important }
td:first-child { position: sticky; left: 0 }
button[title^="Download a self-contained"] { display: none }
</style>"""
_HELP = (
    "Click a bar or drag across a chart to filter, and press Esc to clear. "
    "⤓ above saves all the images that pass the filters."
)

_Spec = dict[str, Any]


def viewer_settings(overview: Overview, near: int | None) -> _Spec:
    """`near` is the picture or descriptor by which the page ranks the images, if any."""
    table, title, root = overview.table, overview.images.name, "" if near is None else "../../"
    names = [name for name in _FILTERS if name in table.column_names]
    filters = [_filter(name, table[name]) for name in names + overview.metadata]
    conditions: _Spec = {"type": "predicates", "title": "Conditions in SQL"}
    gallery = {"type": "instances", "viewMode": "cards", "pageSize": _PAGE_SIZE}
    gallery["cardTemplate"] = _CARD.replace("ROOT", root).replace("PICTURE", _PICTURE)
    charts = {"gallery": gallery, "help": _help(overview, root), "map": _map(table)}
    states = {}
    if near is not None:
        title += f": like {overview.name_of(near)}"
        gallery["sort"] = [{"column": "nearness", "direction": "ascending"}]
        nearest = f"nearness <= {NEIGHBOURS}"
        conditions["items"] = [{"name": f"The {NEIGHBOURS} nearest images", "predicate": nearest}]
        charts |= {"conditions": conditions, "similarity": _histogram("similarity")}
        states["conditions"] = {"selection": [nearest] if near < len(table) else []}
    filters += map(_histogram, overview.descriptors)
    charts |= {f"filter {number}": chart for number, chart in enumerate(filters) if chart}
    charts["conditions"] = conditions
    state = {
        "charts": charts,
        "chartStates": states,
        "layouts": {"1": {"type": "list", "name": title, "chartIds": list(charts)}},
        "columnStyles": _column_styles(table),
    }
    return {
        "database": {"type": "rest"},
        "props": {"data": {"id": "picture", "text": "image_id"}, "initialState": state},
    }


def _help(overview: Overview, root: str) -> _Spec:
    """Inside an HTML element, Markdown leaves the user's text alone."""
    links = "".join(
        f'<li><a href="{root}near/{number}/">{html.escape(name)}</a></li>'
        for number, name in enumerate(overview.descriptors, start=len(overview.table))
    )
    ranking = f"<details><summary>Rank by a descriptor</summary><ul>{links}</ul></details>"
    content = f"<div>{_HELP}{ranking if links else ''}</div>"
    return {"type": "markdown", "title": "How to use this page", "content": content}


def _column_styles(table: pa.Table) -> _Spec:
    """Left to itself, the viewer shows some texts as links or as pictures."""
    texts = [field.name for field in table.schema if pa.types.is_string(field.type)]
    templates = dict.fromkeys(texts, "{{ value | escape }}")
    templates["picture"] = _PICTURE.replace("{{ picture }}", "{{ value }}")
    return {name: {"display": "hidden"} for name in ("map_x", "map_y")} | {
        name: {"renderer": "liquid-template", "options": {"template": template}, "display": "full"}
        for name, template in templates.items()
    }


def _filter(name: str, values: pa.ChunkedArray) -> _Spec | None:
    """None for a column that is the same throughout, or is nearly all different words."""
    different = pc.count_distinct(values, "all").as_py()
    if different < 2 and name != "outcome":
        return None
    if pa.types.is_floating(values.type):
        return _histogram(name)
    if different > _MAX_CATEGORIES and name not in ("label", "prediction"):
        return None
    return {"type": "count-plot", "title": name, "data": {"field": name}}


def _histogram(name: str) -> _Spec:
    bars = {"mark": "bar", "encoding": {"x": {"field": name}, "y": {"aggregate": "count"}}}
    return {
        "title": name,
        "plotSize": {"height": 70},
        "layers": [bars | {"style": {"fillColor": "$markColorFade"}}, bars | {"filter": "$filter"}],
        "axis": {"x": {"title": ""}, "y": {"title": "", "desiredTickCount": 2}},
        "selection": {"brush": {"encoding": "x"}},
    }


def _map(table: pa.Table) -> _Spec:
    """All the images in grey, under those that pass the filters. A brush selects among all."""
    every, passing = (_points(len(table), condition) for condition in ("true", "$filter"))
    every["style"]["fillColor"] = "$markColorGrayFade"
    passing["filter"] = "$filter"
    scale, labels = {}, sorted(pc.unique(table["label"]).drop_null().to_pylist())
    if 0 < len(labels) <= _MAX_COLOURS:
        passing["encoding"]["color"] = {"field": "label"}
        unlabelled = ["(null)"] if table["label"].null_count else []
        scale["color"] = {"domain": labels, "specialValues": unlabelled}  # the same in any filter
    return {
        "title": "Map" + f" (it draws {MAX_POINTS:,} images at most)" * (len(table) > MAX_POINTS),
        "plotSize": {"height": 260},
        "layers": [every, passing],
        "scale": scale,
        "axis": {axis: {"title": "", "values": []} for axis in "xy"},
        "selection": {"brush": {"encoding": "xy"}},
    }


def _points(images: int, condition: str) -> _Spec:
    sample = f"SELECT * FROM dataset WHERE {condition} ORDER BY hash(picture) LIMIT {MAX_POINTS}"
    return {
        "mark": "point",
        "from": {"sql": sample},
        "size": 14 if images > 300 else 40,
        "style": {"strokeColor": None},
        "encoding": {"x": {"field": "map_x"}, "y": {"field": "map_y"}},
    }
