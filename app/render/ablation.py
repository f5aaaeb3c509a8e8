"""The summary of `ablate`."""

from typing import TYPE_CHECKING

import pyarrow as pa

from lexiscope.render.text import Row, grouped, sheet, shots_name, study_heading
from lexiscope.store.common.reporting import counted

if TYPE_CHECKING:
    from lexiscope.queries.ablation.summary import AblationSummary

_AT_EACH_END = 25
_AT_EACH_END_OF_EFFECTS = 5


def render_ablation(rows: pa.RecordBatchReader) -> str:
    from lexiscope.queries.ablation.summary import summarise  # slow to import for other verbs

    if "test_effect" in rows.schema.names:
        return _render_effects(rows.read_all())
    return "\n\n".join(map(_render, summarise(rows)))


def _render_effects(effects: pa.Table) -> str:
    names = ("size", "class", "descriptor", "subsets")
    return "\n\n".join(
        sheet(
            [*study_heading(rows[0]), f"Mean effects, {shots_name(rows[0]['shots'])}"],
            [{name: row[name] for name in names} | _effect_figures(row) for row in rows],
        )
        for rows in grouped(effects.to_pylist(), "set_name").values()
    )


def _render(digest: "AblationSummary") -> str:
    about, whole = digest.about, digest.by_size[0]
    design = about["design"]
    of_train = (
        "" if whole["set_train_auc"] is None else f", {whole['set_train_auc']:.4f} in training"
    )
    heading = [
        *study_heading(about),
        f"Design {design}, {shots_name(about['shots'])}"
        + (f", means of {counted(about['runs'], 'draw')}" if about["runs"] > 1 else ""),
        f"AUC of the whole set: {whole['set_test_auc']:.4f} in test{of_train}",
    ]
    if design in ("leave-one-out", "single"):
        ranked = digest.by_descriptor[:: -1 if design == "leave-one-out" else 1]
        name = "without" if design == "leave-one-out" else "alone"
        lines = [
            {"class": row["class"], name: row["descriptor"]}
            | _figures(row, "train_auc", "test_auc")
            for row in ranked
        ]
        return sheet(heading, _ends(lines, _AT_EACH_END))
    if design == "forward":
        steps = [
            {"size": step["size"], "class": step["class"]}
            | {"added" + (", in the first draw" if about["runs"] > 1 else ""): step["descriptor"]}
            | _figures(means, "train_auc", "test_auc")
            for step, means in zip(digest.chosen, digest.by_size, strict=True)
        ]
        return sheet(heading, steps)
    sizes = [
        {"size": row["size"], "subsets": row["subsets"]}
        | _figures(row, "train_auc", "test_auc", "test_auc_sd", "test_auc_min", "test_auc_max")
        | {"as good as the set": f"{row['as_good_as_set']:.1%}"}
        for row in digest.by_size
    ]
    best = [
        {"size": row["size"]}
        | _figures(row, "train_auc", "test_auc")
        | {"the best in training": row["members"]}
        for row in digest.chosen
    ]
    effects = [
        line
        for size in (row["size"] for row in digest.by_size)
        for line in _ends(
            [
                {name: row[name] for name in ("size", "class", "descriptor")} | _effect_figures(row)
                for row in digest.by_descriptor
                if row["size"] == size
            ],
            _AT_EACH_END_OF_EFFECTS,
        )
    ]
    return sheet(heading, sizes, best, effects)


def _effect_figures(row: Row) -> Row:
    return _figures(row, "train_effect", "test_effect", form="+z.4f")


def _figures(row: Row, *names: str, form: str = ".4f") -> Row:
    return {name: "" if row[name] is None else format(row[name], form) for name in names}


def _ends(lines: list[Row], each: int) -> list[Row]:
    if len(lines) <= 2 * each + 1:
        return lines
    gap = dict.fromkeys(lines[0]) | {"class": f"… {len(lines) - 2 * each:,} more"}
    return [*lines[:each], gap, *lines[-each:]]
