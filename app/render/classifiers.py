"""Summaries of `evaluate`, `compare`, `select` and `predict`, and of concept detection."""

import json

import pyarrow as pa

from lexiscope.queries.classify.methods import find_method
from lexiscope.queries.classify.study import HIGHEST_SCORE
from lexiscope.queries.stats.figures import CLINICAL_METRICS
from lexiscope.render.text import (
    Row,
    and_left_out,
    grouped,
    interval_of,
    method_name,
    render_table,
    sheet,
    shots_name,
    study_heading,
    with_spread,
)

_MAX_CONCEPTS = 50


def render_concept_evaluation(table: pa.Table) -> str:
    rows = table.to_pylist()
    first = rows[0]
    heading = [
        f"Dataset {first['dataset']}; model {first['model']}, snapshot {first['snapshot']}, "
        f"seed {first['seed']}",
        f"Images: {first['train_images']:,} in {first['train_split']}, "
        f"{first['test_images']:,} in {first['test_split']}{and_left_out(first)}",
    ]
    if "concept" in first:
        return _render_concepts(heading, rows)
    overall = [
        {"method": row["method"], "f1": f"{row['f1']:.4f}", "95%": interval_of(row, "f1")}
        | {name: f"{row[name]:.3f}" for name in ("precision", "recall")}
        | {"concepts": f"{row['mean_concepts']:.1f}", "features": row["features"]}
        | {"settings": _settings(row)}
        for row in rows
    ]
    by_modality = [
        {"modality": own["modality"], "images": own["images"]}
        | {row["method"]: f"{row['modalities'][at]['f1']:.4f}" for row in rows}
        for at, own in enumerate(first["modalities"])
    ]
    return sheet(heading, overall, by_modality if len(by_modality) > 1 else [])


def _render_concepts(heading: list[str], rows: list[Row]) -> str:
    concepts = list(grouped(rows, "concept").values())
    lines = [
        {"concept": row["concept"], "images": row["concept_images"], "method": row["method"]}
        | {
            name: row[name]
            if row[name] is None
            else f"{row[name]:.3f} {interval and f'({interval})'}"
            for name in ("auc", "average_precision")
            for interval in [interval_of(row, name)]
        }
        for own in concepts[:_MAX_CONCEPTS]
        for row in own
    ]
    if len(concepts) > _MAX_CONCEPTS:
        heading.append(
            f"These are the {_MAX_CONCEPTS} commonest of {len(concepts):,} concepts; --output "
            "FILE.csv has them all"
        )
    return sheet([*heading, "In brackets are the 95% intervals"], lines)


def _settings(row: Row) -> str:
    first, *others = json.loads(row["settings"])
    if others:
        return f"{len(others) + 1} models, by modality"
    return ", ".join(
        name if value is True else f"{name} {value:.4g}"
        for name, value in first.items()
        if name not in ("trained_on", "features") and value is not False
    )


def render_submission(table: pa.Table) -> str:
    explains = "neighbours" in table.column_names and any(table["neighbours"].to_pylist())
    return render_table(table.select(["ID", "CUIs", *(["neighbours"] if explains else [])]))


def render_evaluation(table: pa.Table) -> str:
    studies = grouped(table.to_pylist(), "set_name", "test_dataset")
    return "\n\n".join(map(_evaluation_sheet, studies.values()))


def _evaluation_sheet(rows: list[Row]) -> str:
    whole, of_classes = [r for r in rows if not r["class"]], [r for r in rows if r["class"]]
    overall = [row for row in whole if not row["by"]]
    return sheet(
        [*_heading_of_fullest(overall), *_features(overall), *_assumptions(overall)],
        list(map(_evaluation_line, overall)),
        [_arm(row) | _means(row, *CLINICAL_METRICS) for row in overall],
        [_subgroup_line(row) for row in whole if row["by"]],
        list(map(_class_line, of_classes)),
    )


def _assumptions(rows: list[Row]) -> list[str]:
    def shares(row: Row) -> str:
        first, *others = pairs = row["class_shares"]
        if len(others) > 1 and len({share for _, share in pairs}) == 1:
            return "equally common classes"
        return ", ".join(
            f"{100 * share:.3g}% {name}" for name, share in (pairs if others[1:] else [first])
        )

    lines = []
    stated = grouped(
        [row | {"assumed": shares(row)} for row in rows if row["class_shares"]], "assumed"
    )
    for assumed, own in stated.items():
        shots = f" at {', '.join(grouped(own, 'shots'))} shots" if len(stated) > 1 else ""
        which = "Probabilities, ppv and npv" if own[0]["prevalence_given"] else "Probabilities"
        lines.append(f"{which} assume {assumed}{shots}")
    return lines


def _arm(row: Row) -> Row:
    return {"method": method_name(row), "shots": row["shots"]}


def _means(row: Row, *names: str) -> Row:
    return {name: "" if row[name] is None else f"{row[name]:.3f}" for name in names}


def _rates(row: Row) -> tuple[str, ...]:
    return ("sensitivity", "specificity") if row["positive"] else ("balanced_accuracy",)


def _evaluation_line(row: Row) -> Row:
    def figures(*names: str) -> Row:
        return {name: with_spread(row[name], row[f"{name}_sd"]) for name in names}

    kept = row["kept_positive"], row["kept_negative"]
    return (
        _arm(row)
        | {"runs": row["runs"]}
        | figures("accuracy", "auc")
        | ({"auc, 95%": interval_of(row, "auc")} if row["resamples"] else {})
        | figures(*_rates(row))
        | {"kept +/-": "" if None in kept else "{:.1f} / {:.1f}".format(*kept)}
        | {"fallbacks": row["fallback_runs"]}
    )


def _subgroup_line(row: Row) -> Row:
    line = _arm(row) | {name: row[name] for name in ("by", "subgroup")}
    line |= {"images": row["test_images"]} | _means(row, "auc")
    for name in _rates(row) if row["positive"] else ("accuracy", *_rates(row)):
        gap, limits = row[f"{name}_gap"], interval_of(row, f"{name}_gap", "+z.2f")
        shown = "" if gap is None else f"{gap:+z.2f}{limits and f' ({limits})'}"
        line |= _means(row, name) | {f"{name} gap": shown}
    return line


def _class_line(row: Row) -> Row:
    subgroup = (
        {"subgroup": row["by"] and f"{row['by']} = {row['subgroup']}"} if "auc_gap" in row else {}
    )
    counts = ", ".join(
        f"{round(count, 1):,g} {name}" for name, count in row["predicted_as"] if count
    )
    return (
        _arm(row)
        | subgroup
        | {"class": row["class"], "images": row["test_images"]}
        | _means(row, "auc", "sensitivity", "specificity", "ppv")
        | {"predicted as": counts}
    )


def render_comparison(table: pa.Table) -> str:
    by_dataset = grouped(table.to_pylist(), "test_dataset")
    return "\n\n".join(map(_comparison_sheet, by_dataset.values()))


def _comparison_sheet(everything: list[Row]) -> str:
    models = list(dict.fromkeys(r[key] for r in everything for key in ("baseline_model", "model")))
    rows = [row for row in everything if row["metric"] in ("auc", "accuracy")]
    rows.sort(key=lambda row: row["metric"] != "auc")

    def arm(method: str, set_name: str | None, model: str) -> str:
        return ", ".join(filter(None, [method, set_name, model if len(models) > 1 else None]))

    lines = [
        {
            "metric": row["metric"],
            "shots": row["shots"],
            "of": arm(method_name(row), row["set_name"], row["model"]),
            "value": f"{row['value']:.3f}",
            "less": arm(row["baseline_method"], row["baseline_set"], row["baseline_model"]),
            "its value": f"{row['baseline_value']:.3f}",
            "difference": f"{row['difference']:+z.3f}",
            "95%": interval_of(row, "difference", "+z.3f"),
            "p": "" if row["p_value"] is None else f"{row['p_value']:.2g}",
            "wins": f"{row['wins']} of {row['runs']}",
        }
        for row in rows
    ]
    together = {"set_name": None, "model": " and ".join(models)}
    baselines = [{c: row[f"baseline_{c}"] for c in ("method", "model", "features")} for row in rows]
    heading = _heading_of_fullest([row | together for row in rows])
    return sheet([*heading, *_features(baselines + rows)], lines)


def _features(rows: list[Row]) -> list[str]:
    """What the methods that can use layer features did use."""
    able = [row for row in rows if find_method(row["method"]).uses_layers]
    by_features = grouped(able, "features")
    named = "model" if len(by_features) > 1 else "method"
    return [
        f"Features of {' and '.join(grouped(own, named))}: {features}"
        for features, own in by_features.items()
    ]


def _heading_of_fullest(rows: list[Row]) -> list[str]:
    fullest = max(rows, key=lambda row: row["train_images"])
    rules = dict.fromkeys(row["cutoff_rule"] for row in rows if row["train_images"])
    heading = study_heading(fullest | {"cutoff_rule": " or ".join(rules) or fullest["cutoff_rule"]})
    if users := {
        row["method"]: row["background_images"] for row in rows if row["background_images"]
    }:
        count = max(users.values())
        heading.append(f"Seen without their labels by {' and '.join(users)}: {count:,} images")
    return heading


def render_selection(table: pa.Table) -> str:
    sheets = []
    for of_set in grouped(table.to_pylist(), "set_name").values():
        first = of_set[0]
        how = f"Method {method_name(first)}, {shots_name(first['shots'])}"
        sheets.append(sheet([*_heading_of_fullest(of_set), *_features(of_set), how]))
        if first["cutoff_rule"] == HIGHEST_SCORE and not first["positive"]:
            sheets.append(_joint_selection(of_set))
            continue
        for name, rows in grouped(of_set, "scored_class").items():
            verdict = "Positive" if first["positive"] else f"{name}, against the rest: positive"
            columns = ["class", "descriptor", "weight"]
            if first["score"] is not None:
                columns[2:2] = ["score", "kept"]
            lines = [{c: row[c] for c in columns} for row in rows if row["descriptor"]]
            sheets.append(sheet([f"{verdict} above a score of {rows[0]['cutoff']:.6g}"], lines))
    return "\n\n".join(sheets)


def _joint_selection(rows: list[Row]) -> str:
    """The classes share their phrases, so each phrase has one line."""
    cutoffs = {row["scored_class"]: row["cutoff"] for row in rows}
    by_phrase = grouped([row for row in rows if row["descriptor"]], "descriptor")
    weights = [{row["scored_class"]: row["weight"] for row in own} for own in by_phrase.values()]
    table = pa.Table.from_arrays(
        [[*by_phrase, "(cut-off)"], *([own[c] for own in (*weights, cutoffs)] for c in cutoffs)],
        ["descriptor" if by_phrase else "", *cutoffs],
    )
    return sheet(["The class whose score is furthest above its cut-off wins"], table)


def _push(part: Row) -> str:
    """A phrase with a negative weight raises the score of an image that lacks it."""
    amount = "more" if part["push"] * part["weight"] > 0 else "less"
    return f"{amount} {part['descriptor']!r} {part['push']:+.2g}"


def render_predictions(table: pa.Table) -> str:
    pushes = ["; ".join(map(_push, parts)) for parts in table["explanation"].to_pylist()]
    columns = [table.column_names[0], "split", "label", "prediction", "score", "cutoff"]
    shown = table.select(columns + ["probability"] * (not table["probability"].null_count))
    return render_table(shown.append_column("pushed by", [pushes]) if any(pushes) else shown)
