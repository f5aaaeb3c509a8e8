"""Attributes that predict the label, and that the vectors show for a reason besides the label."""

import numpy as np

from lexiscope.queries.auditing.attributes import Attribute
from lexiscope.queries.auditing.classes import MIN_CASES, Labelled
from lexiscope.queries.auditing.evidence import Link, case_weights, link, stratified_auc
from lexiscope.queries.auditing.out_of_fold import MAX_FITTED, STEPS, Probe, balanced_sample
from lexiscope.queries.data.result_rows import Row
from lexiscope.queries.stats.metrics import Flags, Indices
from lexiscope.store.common.errors import listing
from lexiscope.store.common.reporting import Advance, Reporter

_LEVEL = 0.01  # for each of the two tests, after Bonferroni's correction
# In a large dataset even a trivial effect is significant.
_MIN_GAP, _MIN_AUC = 0.1, 0.6


def shortcuts(
    labelled: Labelled, attributes: list[Attribute], probe: Probe, reporter: Reporter
) -> list[Row]:
    """The worst first."""
    linked = []
    with reporter.progress("Comparing columns with labels", len(attributes)) as advance:
        for attribute in attributes:
            if links := _links(labelled, attribute, len(attributes)):
                linked.append((attribute, links))
            advance(1)
    found: list[Row] = []
    restating = []
    with reporter.progress("Looking for shortcuts", len(linked) * STEPS) as advance:
        for attribute, links in linked:
            label, strongest = min(links.items(), key=lambda pair: pair[1].p_value)
            rows, has_value = attribute.rows, np.isin(attribute.values.codes, strongest.values)
            labels, cases = labelled.labels(list(links))[rows], labelled.cases[rows]
            within_labels = _exceptions(has_value, labels, cases) >= MIN_CASES
            if not (within_labels or attribute.is_acquisition):
                restating.append(attribute.name)
                advance(STEPS)
                continue
            # Among images with one label, the label cannot be what the probe reads.
            strata = labels if within_labels else np.zeros_like(labels)
            auc, p_value = _readability(probe, rows, has_value, strata, cases, advance)
            p_value = max(p_value * len(linked), strongest.p_value)
            if auc >= _MIN_AUC and p_value <= _LEVEL:
                values = "; ".join(attribute.values.names[code] for code in strongest.values)
                found.append(
                    strongest._asdict()
                    | {"finding": "shortcut", "column": attribute.name, "value": values}
                    | {"label": labelled.names[label], "within_labels": within_labels}
                    | {"auc": auc, "p_value": p_value}
                )
    if restating:
        reporter.note(
            f"These columns follow the label almost exactly: {listing(restating)}; if one says how "
            "or where the pictures were made, it may be a shortcut"
        )
    return sorted(
        found, key=lambda row: (row["share_in_rest"] - row["share_in_label"]) * (row["auc"] - 0.5)
    )


def _links(labelled: Labelled, attribute: Attribute, tried: int) -> dict[int, Link]:
    """By class, for those that it predicts. Each p value is corrected."""
    weights = case_weights(labelled.cases[attribute.rows])
    members = labelled.members[attribute.rows]
    # Of two labels, each is the other's rest. The rarer is usually the one of interest.
    is_pair = len(labelled.names) == 2 and not labelled.are_concepts
    classes = [int(labelled.members.sum(axis=0).argmin())] if is_pair else range(members.shape[1])
    return {
        at: found._replace(p_value=p_value)
        for at in classes
        if (found := link(attribute.values.codes, members[:, at], weights))
        and (p_value := found.p_value * tried * len(classes)) <= _LEVEL
        and found.share_in_label - found.share_in_rest >= _MIN_GAP
    }


def _readability(
    probe: Probe, rows: Indices, has_value: Flags, strata: Indices, cases: Indices, advance: Advance
) -> tuple[float, float]:
    """An AUC and its p value. A sample favours the images that are unusual in their stratum."""
    some = balanced_sample(2 * strata + has_value, MAX_FITTED, probe.generator)
    classes = np.where(has_value[some], 0, 1)
    scores = probe.scores(probe.points(rows[some]), classes, cases[some], advance)[:, 0]
    return stratified_auc(scores, has_value[some], strata[some], case_weights(cases[some]))


def _exceptions(has_value: Flags, labels: Indices, cases: Indices) -> float:
    """How many cases differ from most of those with their label."""
    weights = case_weights(cases)
    sides = (np.bincount(labels, weights * side) for side in (has_value, ~has_value))
    return float(np.minimum(*sides).sum())
