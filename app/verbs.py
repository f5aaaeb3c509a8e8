"""Every verb: its command, where its function is, and how its rows are shown."""

import pyarrow as pa

from lexiscope.render import ablation, classifiers, descriptive
from lexiscope.render.output import Layout
from lexiscope.wrapper import Verb

FAILED, NEW_FAILURES = 1, 3  # exit statuses


def _embed_status(models: pa.Table) -> int:
    return NEW_FAILURES if any(models["new_failures"].to_pylist()) else 0


def _run_status(steps: pa.Table) -> int:
    if "failed" in steps["outcome"].to_pylist():
        return FAILED
    counted = {name for counts in steps["counts"].to_pylist() for name, _ in counts}
    return NEW_FAILURES if "new_failures" in counted else 0


def _verify_status(checks: pa.Table) -> int:
    return 0 if set(checks["outcome"].to_pylist()) == {"ok"} else FAILED


_ALL = (
    Verb("add", "jobs.ingest.add:add", "Catalogue a source of images, or bring it up to date."),
    Verb(
        "descriptors import",
        "jobs.descriptors.importing:import_descriptors",
        "Store a file of descriptors as a set.",
    ),
    Verb(
        "descriptors generate",
        "jobs.descriptors.generate:generate_descriptors",
        "Ask an LLM for descriptor sets.",
    ),
    Verb(
        "embed",
        "jobs.embed.job:embed",
        "Embed every new image and descriptor.",
        exit_status=_embed_status,
    ),
    Verb(
        "import-vectors",
        "jobs.ingest.import_vectors:import_vectors",
        "Store image vectors that were made elsewhere.",
    ),
    Verb("status", "queries.status:status", "Show what is embedded, pending or failed."),
    Verb(
        "audit",
        "queries.audit:audit",
        "List copies, conflicting labels and leaks between splits.",
        Layout(summary=descriptive.render_audit),
    ),
    Verb(
        "evaluate",
        "queries.evaluate:evaluate",
        "Measure zero-shot and few-shot classification.",
        Layout(summary=classifiers.render_evaluation),
    ),
    Verb(
        "compare",
        "queries.compare:compare",
        "Compare methods, sets or models on the same draws.",
        Layout(summary=classifiers.render_comparison),
    ),
    Verb(
        "select",
        "queries.select:select",
        "Fit one classifier, and list its descriptors.",
        Layout(summary=classifiers.render_selection),
    ),
    Verb(
        "predict",
        "queries.predict:predict",
        "Classify images with a saved classifier.",
        Layout(classifiers.render_predictions),
    ),
    Verb(
        "ablate",
        "queries.ablate:ablate",
        "Score subsets of a set's descriptors.",
        Layout(digest=ablation.render_ablation),
    ),
    Verb(
        "variability",
        "queries.variability:variability",
        "Compare the zero-shot scores of several sets.",
        Layout(summary=descriptive.render_variability),
    ),
    Verb(
        "shape",
        "queries.shape:shape",
        "Correlate shape words with the shapes of the masks.",
        Layout(summary=descriptive.render_shape),
    ),
    Verb("tsne", "queries.tsne:tsne", "Place each image on a map.", Layout(descriptive.render_map)),
    Verb(
        "neighbours",
        "queries.neighbours:neighbours",
        "List similar images or descriptors.",
        Layout(descriptive.render_neighbours),
    ),
    Verb(
        "search",
        "queries.search:search",
        "List the images that best match a text.",
        Layout(descriptive.render_neighbours),
        job="jobs.models.query_text:text_vector",
    ),
    Verb(
        "concepts evaluate",
        "queries.concepts.evaluate:evaluate",
        "Measure each method's F1 on the test split.",
        Layout(summary=classifiers.render_concept_evaluation),
        job="jobs.concepts.job",
    ),
    Verb(
        "concepts predict",
        "queries.concepts.predict:predict",
        "Predict the concepts of the test images.",
        Layout(classifiers.render_submission, csv_columns=["ID", "CUIs"]),
        job="jobs.concepts.job",
        check_output="queries.concepts.predict:check_output",
    ),
    Verb(
        "concepts score",
        "queries.concepts.score:score",
        "Give the F1 of a submission.",
        job="jobs.ingest.tables.concept_files:read_concepts",
    ),
    Verb("report", "report.writing:report", "Write every analysis as one HTML file.", layout=None),
    Verb("sql", "queries.sql:sql", "Run SQL over the views.", Layout(descriptive.render_query)),
    Verb("export", "queries.export:export", "Write vectors and similarities as files."),
    Verb(
        "run",
        "nightly.run:run",
        "Do all that a TOML file declares, as a nightly job.",
        exit_status=_run_status,
    ),
    Verb(
        "verify",
        "queries.verify:verify",
        "Check the store for damage.",
        job="jobs.maintenance.repair:repair",
        exit_status=_verify_status,
    ),
    Verb("compact", "jobs.maintenance.compact:compact", "Merge small files, and free disk space."),
    Verb("pin", "jobs.maintenance.pin:pin", "Keep a snapshot permanently."),
    Verb("remove", "jobs.maintenance.remove:remove", "Take something out of the store."),
)
VERBS = {verb.command: verb for verb in _ALL}
