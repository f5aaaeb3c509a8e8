"""The SQL macros. docs/reference/sql.md describes them, and tests hold them to `select`.

An argument is pasted in as written, so each is read once, where no column is in scope: else
`class_scores(dataset, …)` in a subquery would compare our own column `dataset` with itself.
"""

MACROS = ("class_scores", "image_scores", "descriptor_scores")

# The sets' descriptors, or an error: a wrong name or half-done work must not look like a result.
_CHOSEN = """
    given AS (SELECT dataset_name AS wanted, set_pattern AS pattern),
    matching AS (
        SELECT d.* FROM main.descriptors d, given
        WHERE (set_name = pattern OR set_name GLOB pattern) AND class IS NOT NULL
    ),
    checked AS (
        SELECT CASE
            WHEN i.total = 0 THEN error(concat('unknown dataset ', wanted))
            WHEN d.total = 0 THEN error(concat('no set with classes matches ', pattern))
            WHEN d.unused > 0 THEN error(
                'an image-only model has no similarities; choose another with --model')
            WHEN i.pending + d.pending > 0 THEN error(concat(
                'not yet embedded: ', i.pending, ' of the images and ', d.pending,
                ' of the descriptors; run `lexiscope embed`'))
            ELSE wanted END AS dataset
        FROM given,
            (SELECT count(*) AS total, count(*) FILTER (status = 'pending') AS pending
             FROM main.images, given WHERE dataset = wanted) i,
            (SELECT count(*) AS total, count(*) FILTER (status = 'pending') AS pending,
                count(*) FILTER (status = 'unused') AS unused
             FROM matching) d
    ),
    chosen AS (
        FROM main.set_similarities SEMI JOIN matching USING (set_name, class)
        WHERE dataset = (FROM checked)
    )"""

_ONE_CLASS = "error(concat('this macro needs a set of two or more classes, unlike ', set_name))"

# The second branch has no rows. It runs the check even where DuckDB knows the first to be empty.
_CLASS_SCORES = f"""
    CREATE MACRO class_scores(dataset_name, set_pattern) AS TABLE
    WITH {_CHOSEN}
    SELECT image_id, label COLLATE NOCASE AS label, split, set_name,
        class COLLATE NOCASE AS class, score
    FROM (
        SELECT image_id, label, split, set_name, class, avg(similarity) AS score
        FROM chosen GROUP BY ALL
        UNION ALL
        SELECT d, d, d, d, d, length(d) FROM checked AS c(d) WHERE d = ''
    )"""

_IMAGE_SCORES = f"""
    CREATE MACRO image_scores(dataset_name, set_pattern) AS TABLE
    WITH scores AS (FROM class_scores(dataset_name, set_pattern)),
    listed AS (
        SELECT image_id, label, split, set_name, bool_or(label = class) AS has_class,
            list({{name: class, score: score}} ORDER BY class) AS classes
        FROM scores GROUP BY image_id, label, split, set_name
    )
    SELECT image_id, label, split, set_name, own.name COLLATE NOCASE AS positive,
        CASE WHEN has_class THEN label = own.name END AS is_positive,
        CASE WHEN len(classes) < 2 THEN {_ONE_CLASS} ELSE own.score - list_avg(
            [other.score FOR other IN classes IF other.name != own.name]) END AS score
    FROM (SELECT *, unnest(classes) AS own FROM listed) JOIN stored.sets s USING (set_name)
    WHERE len(classes) != 2 OR lower(own.name) = lower(s.positive)"""

_DESCRIPTOR_SCORES = f"""
    CREATE MACRO descriptor_scores(
        dataset_name, set_pattern, train_split := 'train', test_split := 'test', ignore_labels := []
    ) AS TABLE
    WITH {_CHOSEN},
    options AS (
        SELECT lower(train_split) AS train, lower(test_split) AS test,
            ignore_labels::VARCHAR[] AS ignored
    ),
    catalogue AS (
        FROM stored.images LEFT JOIN main.copies USING (dataset, image_id)
        WHERE dataset = (FROM checked)
    ),
    tested AS (FROM catalogue, options WHERE split = test),
    training AS (
        SELECT image_id FROM catalogue i, options
        WHERE split = train AND label IS NOT NULL
            AND lower(label) NOT IN (SELECT lower(unnest(ignored)) FROM options)
            AND NOT EXISTS (FROM tested t WHERE t.content_hash = i.content_hash)
            AND NOT EXISTS (FROM tested t WHERE t.cluster = i.cluster)
            AND NOT EXISTS (FROM tested t WHERE lower(t.group_id) = lower(i.group_id))
    ),
    classes AS (SELECT set_name, list(DISTINCT lower(class)) AS names FROM matching GROUP BY ALL),
    targets AS (
        SELECT DISTINCT set_name, class AS scored_class FROM matching JOIN classes USING (set_name)
        WHERE len(names) != 2 OR is_positive
    ),
    gaps AS (
        SELECT set_name, class, descriptor, scored_class, list(DISTINCT lower(label)) AS labels,
            avg(similarity) FILTER (label = scored_class)
                - avg(similarity) FILTER (label != scored_class) AS gap
        FROM chosen SEMI JOIN training USING (image_id) JOIN targets USING (set_name)
        GROUP BY set_name, class, descriptor, scored_class
    ),
    scores AS (
        SELECT set_name, class, descriptor, scored_class, if(class = scored_class, 1, -1) AS side,
        CASE
            WHEN len(names) < 2 THEN {_ONE_CLASS}
            WHEN test != 'test' AND NOT EXISTS (FROM tested)
                THEN error(concat('unknown split ', test))
            WHEN gap IS NULL OR (list_has_all(names, labels) AND len(labels) < len(names))
                THEN error(concat('split ', train, ' needs usable images of every class'))
            WHEN NOT list_has_all(names, labels)
                THEN error(concat('not all of the labels ', list_sort(labels)::VARCHAR,
                    ' are classes of ', set_name, '; name the others in ignore_labels'))
            ELSE side * gap / 2 END AS score
        FROM options, matching JOIN classes USING (set_name) JOIN targets USING (set_name)
        LEFT JOIN gaps USING (set_name, class, descriptor, scored_class)
        WHERE (FROM checked) != ''
    )
    SELECT set_name, class, descriptor, score, score > 0 AS kept, side * CASE
        WHEN bool_or(score > 0) OVER same_side
            THEN greatest(score, 0) / sum(greatest(score, 0)) OVER same_side
        ELSE 1 / count(*) OVER same_side END + 0 AS weight, scored_class
    FROM scores WINDOW same_side AS (PARTITION BY set_name, scored_class, side)"""

MACRO_DEFINITIONS = ";".join([_CLASS_SCORES, _IMAGE_SCORES, _DESCRIPTOR_SCORES])
