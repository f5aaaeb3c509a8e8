"""What a store records beside vectors: progress, failures, masks, concepts and LLM replies."""

from typing import Any

import numpy as np
import pyarrow as pa

from lexiscope.store import catalogue, views
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import counted
from lexiscope.store.snapshot import Snapshot

_NO_MODALITY = "none given"


def embedding_status(snapshot: Snapshot, model: str | None) -> pa.Table:
    """For each model, dataset and set, how many images or descriptors have each status."""
    query = """WITH items AS (
            SELECT 'dataset' AS kind, dataset AS name, status, false AS truncated,
                image_key IN (SELECT image_key FROM stored.layer_features) AS has_layers
            FROM main.images JOIN stored.images i USING (dataset, image_id)
            UNION ALL SELECT 'set', set_name, status, truncated, false FROM descriptors
            WHERE status != 'unused'
        )
        SELECT ?::VARCHAR AS model, kind, name, count(*) AS total,
            count(*) FILTER (status = 'embedded') AS embedded,
            count(*) FILTER (status = 'pending') AS pending,
            count(*) FILTER (status = 'failed') AS failed,
            count(*) FILTER (truncated) AS truncated,
            count(*) FILTER (has_layers) AS layers
        FROM items GROUP BY kind, name ORDER BY kind, name"""
    names: list[str | None] = [*views.shown_models(snapshot, model)]
    return pa.concat_tables(_query(snapshot, name, query, name) for name in names or [None])


def failures(snapshot: Snapshot, model: str, dataset: str, split: str | None) -> pa.Table:
    query = """SELECT dataset, failures.path, reason
        FROM failures JOIN images USING (dataset, image_id)
        WHERE dataset = $1 AND ($2 IS NULL OR split = $2) ORDER BY image_id"""
    return _query(snapshot, model, query, dataset, split)


def accepted_replies(snapshot: Snapshot, model: str) -> pa.Table:
    query = "SELECT set_name, llm, prompt, settings FROM generations WHERE outcome = 'accepted'"
    return _query(snapshot, model, query)


def mask_features(snapshot: Snapshot, model: str, dataset: str, masked: pa.Table) -> pa.Table:
    """Of these images of the dataset. An empty mask has no row."""
    # This also verifies the files' checksums, as DuckDB would not notice a damaged page.
    measured = catalogue.keys_with_mask_features(snapshot).to_numpy()
    if unmeasured := int((~np.isin(masked["image_key"].to_numpy(), measured)).sum()):
        raise LexiscopeError(
            f"the masks of {counted(unmeasured, 'image')} of {dataset!r} are not yet measured; "
            "run `lexiscope embed`, with the images and masks in place"
        )
    query = """SELECT masked.*, roundness, rectangularity
        FROM masked JOIN mask_features USING (image_id) WHERE dataset = ? ORDER BY image_id"""
    return _query(snapshot, model, query, dataset, masked=masked)


def check_has_concepts(snapshot: Snapshot, dataset: str) -> None:
    if not catalogue.has_concepts(snapshot, dataset):
        raise LexiscopeError(
            f"{dataset!r} has no concepts; add them with `lexiscope add --concepts`"
        )


def with_concepts(snapshot: Snapshot, model: str, dataset: str, rows: pa.Table) -> pa.Table:
    """These images of the dataset, with their modality, concepts and position in a concept file."""
    concepts = catalogue.read_concepts(snapshot, dataset, ["image_id", "written_id", "concepts"])
    query = f"""SELECT chosen.*, coalesce(modality, '{_NO_MODALITY}') AS modality,
            stated IS NULL AND modality IS NOT NULL AS modality_is_label,
            concepts, written_id, position
        FROM chosen JOIN (
            SELECT image_id, {views.MODALITY} AS modality, {views.STATED_MODALITY} AS stated
            FROM catalogue
        ) USING (image_id)
        LEFT JOIN annotations USING (image_id) ORDER BY image_id"""
    annotations = concepts.append_column("position", [np.arange(len(concepts))])
    images = catalogue.read_images(snapshot, dataset, ["image_id", "label", "metadata"])
    return _query(snapshot, model, query, chosen=rows, catalogue=images, annotations=annotations)


def _query(
    snapshot: Snapshot, model: str | None, query: str, *parameters: Any, **tables: pa.Table
) -> pa.Table:
    with views.querying(snapshot, model) as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return connection.sql(query, params=parameters or None).to_arrow_table()
