"""Filling the page's template. It escapes every value, so users' text stays text."""

import base64
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from PIL.Image import Image

from lexiscope.queries.findings.gather import Findings
from lexiscope.queries.findings.sets import SetFindings
from lexiscope.queries.stats.bootstrap import RECOMMENDED_CASES
from lexiscope.render.audit import cluster_counts, findings_of
from lexiscope.render.text import (
    LEFT_OUT,
    Row,
    by_statistic,
    grouped,
    interval_of,
    left_out,
    method_name,
    shots_name,
    with_spread,
)
from lexiscope.report.commands import commands_by_section
from lexiscope.report.private import (
    llm_without_path,
    model_without_path,
    origin_without_file,
    reason_without_paths,
)
from lexiscope.store import VERSION
from lexiscope.store.common import clock
from lexiscope.store.common.files import hash_file
from lexiscope.store.common.names import fold
from lexiscope.store.common.reporting import counted, printable

_MAX_FAILURE_ROWS = 200


def render_page(
    findings: Findings,
    drawings: Mapping[tuple[int, str], bytes],
    thumbnails: Mapping[str, Image],
    error_thumbnails: Mapping[str, Image] | None,
) -> str:
    """`drawings` are SVG files, by the number of their set (0 for none) and their name."""
    show_paths, saved = findings.options.show_paths, findings.options.classifier
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "number": _number,
        "visible": printable,
        "listing": _listing,
    }
    environment.globals |= {
        "by_statistic": by_statistic,
        "by_member": _by_member,
        "cluster_counts": cluster_counts,
        "estimate": _estimate,
        "findings_of": findings_of,
        "grouped": grouped,
        "interval_of": interval_of,
        "may_show": partial(_may_show, findings),
        "recommended_cases": RECOMMENDED_CASES,
        "reasons": LEFT_OUT | {"other_split_images": "in other splits"},
        "method_name": method_name,
        "left_out": left_out,
        "shots_name": shots_name,
        "with_spread": with_spread,
        "drawings": {key: _data_url("image/svg+xml", svg) for key, svg in drawings.items()},
        "thumbnails": {id_: _jpeg_url(image) for id_, image in thumbnails.items()},
        "show_paths": show_paths,
    }
    images = findings.images
    failures = _failures(findings, show_paths=show_paths)
    return environment.get_template("page.html").render(
        findings=findings,
        images=images,
        other=None if findings.datasets.test is images else findings.datasets.test.name,
        validation=findings.validation,
        best=findings.validation and findings.validation.overall,
        error_thumbnails=error_thumbnails
        and {id_: _jpeg_url(image) for id_, image in error_thumbnails.items()},
        classifier_hash=saved and hash_file(Path(saved)),
        commands=commands_by_section(findings),
        model=images.model.model if show_paths else model_without_path(images.model),
        counts=_counts(findings),
        failures=failures[:_MAX_FAILURE_ROWS],
        more_failures=sum(count for *_, count in failures[_MAX_FAILURE_ROWS:]),
        origins=[_origins(findings, found, show_paths=show_paths) for found in findings.by_set],
        version=VERSION,
        written_at=clock.now(),
        snapshot_at=datetime.fromisoformat(images.snapshot.created_at),
    )


def _by_member(rows: Iterable[Row]) -> dict[tuple[str | None, str], Row]:
    return {(row["class"], row["descriptor"]): row for row in rows}


def _number(value: float | None, form: str = ",") -> str:
    return "–" if value is None else format(value, form).replace("-", "−")


def _estimate(row: Row, name: str, form: str = ".3f") -> str:
    """A figure, and in brackets its interval if it has one."""
    limits = interval_of(row, name, form).replace("-", "−")
    return _number(row[name], form) + (f" ({limits})" if limits else "")


def _listing(items: Iterable[str], word: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def _may_show(findings: Findings, column: str) -> bool:
    """Whether a shortcut's values may stand in the page."""
    shown = {fold(name) for one in findings.columns for name in (one, one.rpartition(":")[0])}
    if fold(column) == "source":  # even beside a column of that name, these may be paths
        return findings.options.show_paths
    return fold(column) in {*shown, "has mask", "picture size"}


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _jpeg_url(image: Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return _data_url("image/jpeg", content.getvalue())


def _counts(findings: Findings) -> dict[tuple[str, str | None, str | None], Counter[str]]:
    counts: defaultdict[tuple[str, str | None, str | None], Counter[str]] = defaultdict(Counter)
    for row in findings.counts.to_pylist():
        counts[row["dataset"], row["split"], row["label"]][row["status"]] = row["images"]
    return counts


def _failures(findings: Findings, *, show_paths: bool) -> list[tuple[str, str | None, str, int]]:
    """For each dataset, each path with its reason, or else each reason with its count."""
    rows = findings.failures.to_pylist()
    if show_paths:
        return [(row["dataset"], row["path"], row["reason"], 1) for row in rows]
    reasons = Counter((row["dataset"], reason_without_paths(row["reason"])) for row in rows)
    return [(dataset, None, reason, count) for (dataset, reason), count in reasons.most_common()]


def _origins(findings: Findings, found: SetFindings, *, show_paths: bool) -> list[dict[str, Any]]:
    """Where the sets came from; those of one origin share a row."""
    replies = {row["set_name"]: row for row in findings.generations.to_pylist()}
    origins: Counter[tuple[str, str | None]] = Counter()
    for one in found.sets:
        if reply := replies.get(one.name):
            llm = reply["llm"] if show_paths else llm_without_path(reply["llm"])
            temperature = json.loads(reply["settings"])["temperature"]
            setting = "" if temperature is None else f" at temperature {temperature:g}"
            origins[f"generated by {llm}{setting}", reply["prompt"]] += 1
        else:
            origins[one.origin if show_paths else origin_without_file(one.origin), None] += 1
    return [{"text": text, "prompt": prompt, "sets": n} for (text, prompt), n in origins.items()]
