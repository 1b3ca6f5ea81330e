-- After asked.sql. For each name, in order: its layout, or null.
SELECT CASE WHEN c.oid IS NULL THEN 'null' ELSE json_build_object(
  'schema', n.nspname,
  'name', c.relname,
  'shown', c.oid::regclass::text,
  'root', (SELECT nspname || '.' || relname FROM pg_catalog.pg_class r JOIN pg_catalog.pg_namespace s ON s.oid = r.relnamespace
           WHERE r.oid = coalesce(pg_partition_root(c.oid), c.oid)),
  'oddity', CASE
    WHEN c.relkind NOT IN ('r', 'p') THEN 'is not a plain table'
    WHEN c.relhasrules THEN 'has rewrite rules'
    WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = c.oid) THEN 'has tables that inherit from it'
    WHEN row_security_active(c.oid) THEN 'has row security'
    WHEN NOT has_table_privilege(c.oid, 'SELECT') THEN 'cannot be read by this login' END,
  'rows', (SELECT CASE WHEN min(reltuples) >= 0 THEN sum(reltuples)::bigint END FROM pg_catalog.pg_class
           WHERE oid = ANY (family) AND relkind = 'r'),
  'denied', ARRAY(SELECT verb FROM unnest('{insert,update,delete}'::text[]) verb WHERE NOT has_table_privilege(c.oid, verb)),
  'is_partitioned', c.relkind = 'p',
  'columns', (
    SELECT coalesce(json_agg(json_build_object(
      'name', attname, 'type', format_type(atttypid, atttypmod), 'nullable', NOT attnotnull,
      'is_computed', attgenerated <> '', 'has_default', atthasdef OR attidentity <> '',
      'counts_up', attidentity <> '' OR EXISTS (
        SELECT FROM pg_catalog.pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum) AND pg_get_expr(adbin, adrelid) ~ 'nextval|uuid\w*\(')
      ) ORDER BY attnum), '[]')
    FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
  'uniques', (
    SELECT coalesce(json_agg(CASE WHEN indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
                                       AND pg_get_indexdef(indexrelid) !~ ' COLLATE |NULLS NOT DISTINCT' THEN (
      SELECT json_agg(attname ORDER BY place) FROM unnest(indkey) WITH ORDINALITY AS k(attnum, place)
      JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum WHERE place <= indnkeyatts) END
      ORDER BY indisprimary DESC, indexrelid), '[]')
    FROM pg_catalog.pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)),
  'triggers', (
    SELECT coalesce(json_agg(DISTINCT jsonb_build_array(tgname, concat_ws(' ', CASE WHEN tgtype & 3 = 3 THEN 'before' END,
      CASE WHEN tgtype & 4 > 0 THEN 'insert' END, CASE WHEN tgtype & 8 > 0 THEN 'delete' END,
      CASE WHEN tgtype & 16 > 0 THEN 'update' END))), '[]')
    FROM pg_catalog.pg_trigger WHERE tgrelid = ANY (family) AND NOT tgisinternal AND tgenabled IN ('O', 'A')))::text END
FROM asked LEFT JOIN pg_catalog.pg_class c USING (oid) LEFT JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
LATERAL (SELECT ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) || c.oid) AS partitions(family)
ORDER BY i
