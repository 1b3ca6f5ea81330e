-- A partitioned table stands for its partitions.
SELECT json_build_array(ARRAY[current_database(), n.nspname, c.relname], c.oid::regclass::text,
       CASE c.relkind WHEN 'r' THEN 'table' WHEN 'p' THEN 'partitioned table' WHEN 'v' THEN 'view'
                      WHEN 'm' THEN 'materialized view' ELSE 'foreign table' END,
       CASE WHEN c.reltuples >= 0 AND c.relkind <> 'v' THEN c.reltuples::bigint END,
       left(obj_description(c.oid, 'pg_class'), 200))
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
  AND n.nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(n.oid, 'USAGE')
  AND (c.relname ILIKE $1 OR (strpos($1, '.') > 0 AND n.nspname || '.' || c.relname ILIKE $1))
ORDER BY pg_table_is_visible(c.oid) DESC, n.nspname, c.relname
