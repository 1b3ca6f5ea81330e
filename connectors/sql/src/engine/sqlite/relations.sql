-- For each [schema, name], in order: the relation that SQLite would take it for, or null.
WITH asked AS (SELECT key, value ->> 1 AS name FROM json_each(?1)),
found AS (
  SELECT key, coalesce(s.name, asked.name) AS name, s.type, s.sql, s.name ISNULL OR s.name LIKE 'sqlite\_%' ESCAPE '\' AS system
  FROM asked LEFT JOIN sqlite_schema s ON s.name = asked.name COLLATE NOCASE AND s.type IN ('table', 'view')
)
SELECT iif(NOT EXISTS (SELECT 1 FROM pragma_table_xinfo(found.name)), 'null', json_object(
  'path', json_array('main', name),
  'system', json(iif(system, 'true', 'false')),
  'columns', json((
    SELECT json_group_array(json_object('name', c.name, 'type', lower(c.type), 'generated', iif(c.hidden > 1, found.sql, NULL)))
    FROM pragma_table_xinfo(found.name) c WHERE c.hidden <> 1)),
  -- A virtual table may draw on any table that it names, and its shadow tables hold the same data.
  'definition', CASE
    WHEN type = 'view' OR sql LIKE 'CREATE VIRTUAL %' THEN sql
    ELSE (SELECT v.sql FROM sqlite_schema v
          WHERE v.rootpage = 0 AND v.type = 'table' AND substr(found.name, 1, length(v.name) + 1) = v.name || '_')
  END))
FROM found
ORDER BY key
