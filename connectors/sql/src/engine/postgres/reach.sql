-- A role that the login can become counts as the login. A physical replica has its primary's system identifier.
WITH mine AS (SELECT * FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(oid, 'MEMBER'))
SELECT
  EXISTS (SELECT FROM mine WHERE rolsuper OR rolcreaterole OR rolname ~ '^pg_(execute|read|write)_server_'),
  EXISTS (
    SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace, mine
    WHERE c.relkind IN ('r', 'p', 'v', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
      AND (pg_catalog.has_table_privilege(mine.oid, c.oid, 'DELETE, TRUNCATE')
        OR pg_catalog.has_any_column_privilege(mine.oid, c.oid, 'INSERT, UPDATE'))
  ),
  pg_catalog.current_database(),
  EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time())
