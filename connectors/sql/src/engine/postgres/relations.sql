-- After asked.sql. For each name, in order: its relation, or null.
, kin(i, oid, above) AS (
  SELECT i, oid, above FROM asked, (VALUES (true), (false)) AS ways(above) WHERE oid IS NOT NULL
  UNION
  SELECT i, next, above FROM kin, LATERAL (
    SELECT inhparent FROM pg_catalog.pg_inherits WHERE above AND inhrelid = kin.oid
    UNION ALL
    SELECT inhrelid FROM pg_catalog.pg_inherits WHERE NOT above AND inhparent = kin.oid) AS step(next)
),
families AS (
  SELECT i, json_agg(path) FILTER (WHERE above) AS ancestors, json_agg(path) FILTER (WHERE NOT above) AS descendants
  FROM kin JOIN asked USING (i) JOIN pg_catalog.pg_class c ON c.oid = kin.oid
  JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
  LATERAL (SELECT ARRAY[current_database(), n.nspname, c.relname]) AS named(path)
  WHERE kin.oid <> asked.oid
  GROUP BY i
)
SELECT CASE WHEN c.oid IS NULL THEN 'null' ELSE json_strip_nulls(json_build_object(
  'path', ARRAY[current_database(), n.nspname, c.relname],
  'system', n.nspname ~ '^(pg_|information_schema$)',
  'columns', (
    SELECT coalesce(json_agg(json_build_object(
      'name', a.attname,
      'type', format_type(a.atttypid, -1),
      'generated', CASE WHEN a.attgenerated <> '' THEN pg_get_expr(d.adbin, d.adrelid) END) ORDER BY a.attnum), '[]')
    FROM pg_catalog.pg_attribute a LEFT JOIN pg_catalog.pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
  'ancestors', ancestors,
  'descendants', descendants,
  'definition', CASE WHEN c.relkind IN ('v', 'm') AND n.nspname !~ '^(pg_|information_schema$)'
                     THEN pg_get_viewdef(c.oid) END))::text END
FROM asked LEFT JOIN families USING (i)
LEFT JOIN pg_catalog.pg_class c USING (oid) LEFT JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
ORDER BY i
