"""Every verb: its command, where its function is, and how its rows are shown."""

import pkgutil
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from lexiscope.render.output import Layout
from lexiscope.wrapper import Verb

FAILED, NEW_FAILURES, ALARM = 1, 3, 4  # exit statuses


def _embed_status(models: pa.Table) -> int:
    return NEW_FAILURES if any(models["new_failures"].to_pylist()) else 0


def _run_status(steps: pa.Table) -> int:
    # A failed step is tried again on the next night, but an alarm is raised only once.
    if "alarm" in steps["outcome"].to_pylist():
        return ALARM
    if "failed" in steps["outcome"].to_pylist():
        return FAILED
    counted = {name for counts in steps["counts"].to_pylist() for name, _ in counts}
    return NEW_FAILURES if "new_failures" in counted else 0


def _verify_status(checks: pa.Table) -> int:
    return 0 if set(checks["outcome"].to_pylist()) == {"ok"} else FAILED


def _render(path: str) -> Callable[[Any], Any]:
    """Imported when it is called, so that a quick command does not wait for the analyses."""
    return lambda rows: pkgutil.resolve_name(f"lexiscope.render.{path}")(rows)


def _render_address(rows: pa.Table) -> str:
    return f"The explorer is at {rows['url'][0]}"


_ALL = (
    Verb("add", "jobs.ingest.add:add"),
    Verb("descriptors import", "jobs.descriptors.importing:import_descriptors"),
    Verb("descriptors generate", "jobs.descriptors.generate:generate_descriptors"),
    Verb("embed", "jobs.embed.job:embed", exit_status=_embed_status),
    Verb("import-vectors", "jobs.ingest.import_vectors:import_vectors"),
    Verb("status", "queries.status:status"),
    Verb(
        "audit",
        "queries.audit:audit",
        Layout(summary=_render("audit:render_audit")),
        job="jobs.images.sizes:picture_sizes",
    ),
    Verb(
        "suggest",
        "queries.suggest:suggest",
        Layout(
            summary=_render("descriptive:render_suggestions"),
            csv_columns=["image_id", "label", "path"],
        ),
    ),
    Verb(
        "evaluate",
        "queries.evaluate:evaluate",
        Layout(summary=_render("classifiers:render_evaluation")),
    ),
    Verb(
        "compare",
        "queries.compare:compare",
        Layout(summary=_render("classifiers:render_comparison")),
    ),
    Verb(
        "select", "queries.select:select", Layout(summary=_render("classifiers:render_selection"))
    ),
    Verb("predict", "queries.predict:predict", Layout(_render("classifiers:render_predictions"))),
    Verb("ablate", "queries.ablate:ablate", Layout(digest=_render("ablation:render_ablation"))),
    Verb(
        "variability",
        "queries.variability:variability",
        Layout(summary=_render("descriptive:render_variability")),
    ),
    Verb(
        "associate",
        "queries.associate:associate",
        Layout(summary=_render("descriptive:render_association")),
    ),
    Verb("shape", "queries.shape:shape", Layout(summary=_render("descriptive:render_shape"))),
    Verb("tsne", "queries.tsne:tsne", Layout(_render("descriptive:render_map"))),
    Verb(
        "neighbours",
        "queries.neighbours:neighbours",
        Layout(_render("descriptive:render_neighbours")),
    ),
    Verb(
        "search",
        "queries.search:search",
        Layout(_render("descriptive:render_neighbours")),
        job="jobs.models.query_text:text_vector",
    ),
    Verb("explore", "explore.opening:explore", Layout(_render_address), keeps_running=True),
    Verb(
        "concepts evaluate",
        "queries.concepts.evaluate:evaluate",
        Layout(summary=_render("classifiers:render_concept_evaluation")),
        job="jobs.concepts.job",
    ),
    Verb(
        "concepts predict",
        "queries.concepts.predict:predict",
        Layout(_render("classifiers:render_submission"), csv_columns=["ID", "CUIs"]),
        job="jobs.concepts.job",
        check_output="queries.concepts.predict:check_output",
    ),
    Verb(
        "concepts score",
        "queries.concepts.score:score",
        job="jobs.ingest.tables.concept_files:read_concepts",
    ),
    Verb("report", "report.writing:report", layout=None),
    Verb("sql", "queries.sql:sql", Layout(_render("descriptive:render_query"))),
    Verb("export", "queries.export:export"),
    Verb("run", "nightly.run:run", exit_status=_run_status),
    Verb(
        "verify",
        "queries.verify:verify",
        job="jobs.maintenance.repair:repair",
        exit_status=_verify_status,
    ),
    Verb("compact", "jobs.maintenance.compact:compact"),
    Verb("pin", "jobs.maintenance.pin:pin"),
    Verb("remove", "jobs.maintenance.remove:remove"),
)
VERBS = {verb.command: verb for verb in _ALL}
