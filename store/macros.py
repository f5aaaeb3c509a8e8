"""The SQL macros over the views. docs/sql.md describes them, and tests hold them to `select`."""

MACROS = ("class_scores", "image_scores", "descriptor_scores")

_MATCHES = "(set_name = set_pattern OR set_name GLOB set_pattern) AND class IS NOT NULL"

# The dataset's name, or an error: a mistyped name or half-done work must not pass for a result.
_CHECKED = f"""
    CREATE MACRO stored.checked(dataset_name, set_pattern) AS (
        SELECT CASE
            WHEN i.total = 0 THEN error(concat('unknown dataset ', dataset_name))
            WHEN d.total = 0 THEN error(concat('no set with classes matches ', set_pattern))
            WHEN i.pending + d.pending > 0 THEN error(concat(
                'not yet embedded: ', i.pending, ' of the images and ', d.pending,
                ' of the descriptors; run `lexiscope embed`'))
            ELSE dataset_name END
        FROM (SELECT count(*) AS total, count(*) FILTER (status = 'pending') AS pending
              FROM main.images WHERE dataset = dataset_name) i,
             (SELECT count(*) AS total, count(*) FILTER (status = 'pending') AS pending
              FROM main.descriptors WHERE {_MATCHES}) d)"""

_CLASS_SCORES = f"""
    CREATE MACRO class_scores(dataset_name, set_pattern) AS TABLE
    SELECT image_id, label, split, set_name, class, avg(similarity) AS score
    FROM main.set_similarities
    WHERE dataset = stored.checked(dataset_name, set_pattern) AND {_MATCHES}
    GROUP BY ALL"""

_IMAGE_SCORES = """
    CREATE MACRO image_scores(dataset_name, set_pattern) AS TABLE
    SELECT image_id, label, split, set_name, positive COLLATE NOCASE AS positive,
        CASE WHEN count(*) = 2 THEN sum(if(class = positive, score, -score))
             ELSE error(concat('image_scores needs two classes, unlike ', set_name)) END AS score
    FROM class_scores(dataset_name, set_pattern) JOIN stored.sets USING (set_name)
    GROUP BY image_id, label, split, set_name, positive"""

_DESCRIPTOR_SCORES = f"""
    CREATE MACRO descriptor_scores(
        dataset_name, set_pattern, train_split := 'train', test_split := 'test', ignore_labels := []
    ) AS TABLE
    WITH tested AS (FROM stored.images WHERE dataset = dataset_name AND split = test_split),
    training AS (
        SELECT image_id, label FROM stored.images i
        WHERE dataset = stored.checked(dataset_name, set_pattern) AND split = train_split
            AND label IS NOT NULL
            AND lower(label) NOT IN (SELECT lower(unnest(ignore_labels::VARCHAR[])))
            AND NOT EXISTS (FROM tested t WHERE t.content_hash = i.content_hash)
            AND NOT EXISTS (FROM tested t WHERE lower(t.group_id) = lower(i.group_id))
    ),
    gaps AS (
        SELECT set_name, class, descriptor, list(DISTINCT lower(label)) AS labels,
            avg(similarity) FILTER (label = class) - avg(similarity) FILTER (label != class) AS gap
        FROM main.set_similarities SEMI JOIN training USING (image_id)
        WHERE dataset = dataset_name AND {_MATCHES} GROUP BY set_name, class, descriptor
    ),
    scores AS (
        SELECT set_name, class, descriptor, is_positive, CASE
            WHEN test_split != 'test' AND NOT EXISTS (FROM tested)
                THEN error(concat('unknown split ', test_split))
            WHEN gap IS NULL THEN error(concat(
                'split ', train_split, ' needs usable images of ', class, ' and of another class'))
            WHEN NOT list_has_all(list(lower(class)) OVER (PARTITION BY set_name), labels)
                THEN error(concat('not all of the labels ', list_sort(labels)::VARCHAR,
                    ' are classes of ', set_name, '; name the others in ignore_labels'))
            ELSE gap / 2 END AS score
        FROM main.descriptors LEFT JOIN gaps USING (set_name, class, descriptor)
        WHERE {_MATCHES} AND stored.checked(dataset_name, set_pattern) IS NOT NULL
    )
    SELECT * EXCLUDE (is_positive), score > 0 AS kept, if(is_positive, 1, -1) * CASE
        WHEN bool_or(score > 0) OVER own THEN greatest(score, 0) / sum(greatest(score, 0)) OVER own
        ELSE 1 / count(*) OVER own END + 0 AS weight
    FROM scores WINDOW own AS (PARTITION BY set_name, class)"""

MACRO_DEFINITIONS = ";".join([_CHECKED, _CLASS_SCORES, _IMAGE_SCORES, _DESCRIPTOR_SCORES])
