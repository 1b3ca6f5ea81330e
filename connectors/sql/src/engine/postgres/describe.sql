-- One JSON object. The name may be bare, qualified or quoted; an exact match wins, then one on the search path.
WITH target AS (
  SELECT c.*
  FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
       LATERAL (SELECT ARRAY[c.relname::text, quote_ident(c.relname), '"' || c.relname || '"',
                             n.nspname || '.' || c.relname, format('%I.%I', n.nspname, c.relname),
                             format('"%s"."%s"', n.nspname, c.relname)] AS spellings) s
  WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND ($1 = ANY (spellings) OR lower($1) = ANY (spellings))
  ORDER BY $1 = ANY (spellings) DESC, pg_table_is_visible(c.oid) DESC, n.nspname
  LIMIT 1
)
SELECT json_strip_nulls(json_build_object(
  'identity', (SELECT ARRAY[nspname, t.relname] FROM pg_catalog.pg_namespace WHERE oid = t.relnamespace),
  'table', t.oid::regclass::text,
  'kind', CASE t.relkind WHEN 'r' THEN 'table' WHEN 'p' THEN 'partitioned table' WHEN 'v' THEN 'view'
                         WHEN 'm' THEN 'materialized view' ELSE 'foreign table' END,
  'comment', left(obj_description(t.oid, 'pg_class'), 1000),
  'estimated_rows', CASE WHEN t.reltuples >= 0 AND t.relkind <> 'v' THEN t.reltuples::bigint END,
  'columns', (
    SELECT coalesce(json_agg(json_build_object(
      'name', a.attname,
      'type', format_type(a.atttypid, a.atttypmod),
      'nullable', NOT a.attnotnull,
      'default', CASE WHEN a.attgenerated = '' THEN pg_get_expr(d.adbin, d.adrelid) END,
      'generated', CASE WHEN a.attidentity <> '' THEN 'identity'
                        WHEN a.attgenerated <> '' THEN pg_get_expr(d.adbin, d.adrelid) END,
      'values', (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_catalog.pg_enum WHERE enumtypid = a.atttypid),
      'comment', left(col_description(t.oid, a.attnum), 500)) ORDER BY a.attnum), '[]')
    FROM pg_catalog.pg_attribute a LEFT JOIN pg_catalog.pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    WHERE a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped),
  'primary_key', (
    SELECT json_agg(a.attname ORDER BY array_position(k.conkey, a.attnum))
    FROM pg_catalog.pg_constraint k JOIN pg_catalog.pg_attribute a ON a.attrelid = t.oid AND a.attnum = ANY (k.conkey)
    WHERE k.conrelid = t.oid AND k.contype = 'p'),
  'indexes', (
    SELECT json_agg(pg_get_indexdef(indexrelid, 0, true) ORDER BY indexrelid)
    FROM pg_catalog.pg_index WHERE indrelid = t.oid AND NOT indisprimary),
  'checks', (
    SELECT json_agg(pg_get_constraintdef(oid, true) ORDER BY conname)
    FROM pg_catalog.pg_constraint WHERE conrelid = t.oid AND contype = 'c'),
  'foreign_keys', (
    SELECT json_agg(pg_get_constraintdef(oid, true) ORDER BY conname)
    FROM pg_catalog.pg_constraint WHERE conrelid = t.oid AND contype = 'f' AND conparentid = 0),
  'referenced_by', (
    SELECT json_agg(conrelid::regclass::text || ': ' || pg_get_constraintdef(oid, true) ORDER BY conname)
    FROM pg_catalog.pg_constraint WHERE confrelid = t.oid AND contype = 'f' AND conparentid = 0),
  'triggers', (
    SELECT json_agg(pg_get_triggerdef(oid, true) ORDER BY tgname)
    FROM pg_catalog.pg_trigger WHERE tgrelid = t.oid AND NOT tgisinternal),
  'partitioned_by', CASE WHEN t.relkind = 'p' THEN pg_get_partkeydef(t.oid) END,
  'partitions', CASE WHEN t.relkind = 'p' THEN (SELECT count(*) FROM pg_catalog.pg_inherits WHERE inhparent = t.oid) END,
  'definition', CASE WHEN t.relkind IN ('v', 'm') THEN left(pg_get_viewdef(t.oid, true), 4000) END))
FROM target t
