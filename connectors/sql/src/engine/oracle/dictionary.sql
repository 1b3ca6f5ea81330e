-- For Oracle 12.2 and later.

-- name: tables
SELECT NULL, c.owner, c.table_name, DECODE(c.owner, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), 1, 0) AS is_own,
       CASE WHEN c.table_type = 'VIEW' THEN 'view' WHEN t.partitioned = 'YES' THEN 'partitioned table' ELSE 'table' END,
       t.num_rows, SUBSTR(c.comments, 1, 200)
FROM all_tab_comments c JOIN all_users u ON u.username = c.owner
LEFT JOIN all_tables t ON t.owner = c.owner AND t.table_name = c.table_name
WHERE u.oracle_maintained = 'N' AND c.table_name NOT LIKE 'BIN$%'
  AND (LOWER(c.table_name) LIKE LOWER($2) ESCAPE '\'
       OR INSTR($2, '.') > 0 AND LOWER(c.owner || '.' || c.table_name) LIKE LOWER($2) ESCAPE '\')
ORDER BY is_own DESC, c.owner, c.table_name

-- name: table
WITH meant AS (
  SELECT 1 AS turn, NVL($1, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')) AS owner, $2 AS name FROM dual
  UNION ALL
  -- A private synonym hides a public one, even if it leads where this cannot follow.
  SELECT 2, NVL2(db_link, NULL, table_owner), table_name FROM (
    SELECT * FROM all_synonyms
    WHERE synonym_name = $2 AND owner IN (NVL($1, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')), 'PUBLIC')
    ORDER BY DECODE(owner, 'PUBLIC', 1, 0))
  WHERE ROWNUM = 1)
SELECT NULL, o.owner, o.object_name, DECODE(o.owner, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), 1, 0),
       CASE WHEN m.mview_name IS NOT NULL THEN 'materialized view' WHEN o.object_type = 'VIEW' THEN 'view'
            WHEN t.partitioned = 'YES' THEN 'partitioned table' ELSE 'table' END,
       t.num_rows,
       (SELECT SUBSTR(MAX(c.comments), 1, 1000) FROM all_tab_comments c WHERE c.owner = o.owner AND c.table_name = o.object_name),
       DECODE(o.oracle_maintained, 'Y', 1, 0), 0,
       -- The whole text is a LONG. One that was cut is as good as hidden.
       CASE WHEN v.text_length < 4000 THEN v.text_vc END
FROM meant JOIN all_objects o ON o.owner = meant.owner AND o.object_name = meant.name AND o.object_type IN ('TABLE', 'VIEW')
LEFT JOIN all_tables t ON t.owner = o.owner AND t.table_name = o.object_name
LEFT JOIN all_views v ON v.owner = o.owner AND v.view_name = o.object_name
LEFT JOIN all_mviews m ON m.owner = o.owner AND m.mview_name = o.object_name
ORDER BY meant.turn

-- name: columns
SELECT c.column_name,
       c.data_type || CASE WHEN c.char_length > 0 THEN '(' || c.char_length || ')'
                           WHEN c.data_type = 'NUMBER' AND c.data_precision IS NOT NULL
                             THEN '(' || c.data_precision || ',' || c.data_scale || ')' END,
       DECODE(c.nullable, 'Y', 1, 0), c.data_default,
       CASE WHEN c.identity_column = 'YES' THEN 'identity' WHEN c.virtual_column = 'YES' THEN 'virtual' END,
       SUBSTR(m.comments, 1, 500), DECODE(c.hidden_column, 'YES', 1, 0)
FROM all_tab_cols c
LEFT JOIN all_col_comments m ON m.owner = c.owner AND m.table_name = c.table_name AND m.column_name = c.column_name
WHERE c.owner = $1 AND c.table_name = $2 AND c.user_generated = 'YES'
ORDER BY c.column_id NULLS LAST

-- name: primary_key
SELECT c.column_name FROM all_constraints k JOIN all_cons_columns c ON c.owner = k.owner AND c.constraint_name = k.constraint_name
WHERE k.owner = $1 AND k.table_name = $2 AND k.constraint_type = 'P' ORDER BY c.position

-- name: indexes
SELECT DECODE(i.uniqueness, 'UNIQUE', 'UNIQUE ') || 'INDEX ' || i.index_name || ' ('
       || LISTAGG(c.column_name, ', ') WITHIN GROUP (ORDER BY c.column_position) || ')'
FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name
WHERE i.table_owner = $1 AND i.table_name = $2 GROUP BY i.index_name, i.uniqueness

-- name: checks
SELECT 'CHECK (' || SUBSTR(search_condition_vc, 1, 1000) || ')' FROM all_constraints
WHERE owner = $1 AND table_name = $2 AND constraint_type = 'C' AND search_condition_vc NOT LIKE '"%" IS NOT NULL'

-- name: foreign_keys
SELECT 'FOREIGN KEY (' || LISTAGG(c.column_name, ', ') WITHIN GROUP (ORDER BY c.position) || ') REFERENCES '
       || r.owner || '.' || r.table_name || '(' || LISTAGG(r.column_name, ', ') WITHIN GROUP (ORDER BY c.position)
       || ') ON DELETE ' || k.delete_rule
FROM all_constraints k JOIN all_cons_columns c ON c.owner = k.owner AND c.constraint_name = k.constraint_name
JOIN all_cons_columns r ON r.owner = k.r_owner AND r.constraint_name = k.r_constraint_name AND r.position = c.position
WHERE k.owner = $1 AND k.table_name = $2 AND k.constraint_type = 'R'
GROUP BY k.constraint_name, r.owner, r.table_name, k.delete_rule

-- name: referenced_by
SELECT k.owner || '.' || k.table_name || ': FOREIGN KEY (' || LISTAGG(c.column_name, ', ') WITHIN GROUP (ORDER BY c.position)
       || ') ON DELETE ' || k.delete_rule
FROM all_constraints p JOIN all_constraints k ON k.r_owner = p.owner AND k.r_constraint_name = p.constraint_name
JOIN all_cons_columns c ON c.owner = k.owner AND c.constraint_name = k.constraint_name
WHERE p.owner = $1 AND p.table_name = $2
GROUP BY k.owner, k.table_name, k.constraint_name, k.delete_rule

-- name: triggers
SELECT trigger_name || ': ' || trigger_type || ' ' || triggering_event FROM all_triggers
WHERE table_owner = $1 AND table_name = $2

-- name: partitioned_by
SELECT LISTAGG(column_name, ', ') WITHIN GROUP (ORDER BY column_position) FROM all_part_key_columns
WHERE owner = $1 AND name = $2 AND object_type = 'TABLE'

-- name: routine
-- In `a.b`, a may be a schema or a package. Only a function or procedure has a definition that can be pinned.
WITH meant AS (
  SELECT NVL($1, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')) AS owner, $2 AS name FROM dual
  UNION
  SELECT table_owner, table_name FROM all_synonyms
  START WITH synonym_name = $2 AND owner IN (NVL($1, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')), 'PUBLIC')
  CONNECT BY NOCYCLE owner = PRIOR table_owner AND synonym_name = PRIOR table_name)
SELECT o.owner, o.object_name, s.text
FROM meant JOIN all_objects o ON o.owner = meant.owner AND o.object_name = meant.name
LEFT JOIN all_source s ON s.owner = o.owner AND s.name = o.object_name AND s.type IN ('FUNCTION', 'PROCEDURE')
WHERE o.object_type IN ('FUNCTION', 'PROCEDURE', 'PACKAGE', 'OPERATOR')
ORDER BY o.owner, s.line
