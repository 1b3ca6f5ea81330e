-- After asked.sql. For each name, in order: the foreign keys that refer to it or to one of its partitions. Of a key
-- that a partitioned table hands down, only the copy on the referring table's root counts.
SELECT (
  SELECT coalesce(json_agg(json_build_object(
    'schema', n.nspname,
    'table', c.relname,
    'columns', (SELECT json_agg(attname ORDER BY array_position(k.conkey, attnum)) FROM pg_catalog.pg_attribute
                WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)),
    'parent_columns', (SELECT json_agg(attname ORDER BY array_position(k.confkey, attnum)) FROM pg_catalog.pg_attribute
                       WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)),
    'cleared', (SELECT json_agg(attname) FROM pg_catalog.pg_attribute
                WHERE attrelid = k.conrelid AND to_jsonb(k) -> 'confdelsetcols' @> to_jsonb(attnum)),
    'is_loose', k.confrelid <> asked.oid,
    'on_delete', actions ->> k.confdeltype::text,
    'on_update', actions ->> k.confupdtype::text) ORDER BY k.conname), '[]')
  FROM pg_catalog.pg_constraint k JOIN pg_catalog.pg_class c ON c.oid = k.conrelid
  JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN pg_catalog.pg_constraint above ON above.oid = k.conparentid
  WHERE k.contype = 'f' AND (k.confrelid = asked.oid AND above.confrelid IS DISTINCT FROM k.confrelid
                             OR k.conparentid = 0 AND k.confrelid IN (SELECT relid FROM pg_partition_tree(asked.oid))))
FROM asked, (SELECT '{"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}'::json) AS names(actions)
ORDER BY i
