SELECT n.nspname || '.' || c.relname, sum(inserted), sum(updated), sum(deleted)
FROM (SELECT oid, pg_stat_get_xact_tuples_inserted(oid), pg_stat_get_xact_tuples_updated(oid), pg_stat_get_xact_tuples_deleted(oid)
      FROM pg_catalog.pg_class WHERE relkind = 'r' AND oid >= 16384 OFFSET 0) AS counts(oid, inserted, updated, deleted)
JOIN pg_catalog.pg_class c ON c.oid = coalesce(pg_partition_root(counts.oid), counts.oid)
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE inserted + updated + deleted > 0
GROUP BY 1
