-- Opens a query about a JSON list of [schema, name]: the relation that the server would take each for, if any.
WITH RECURSIVE asked AS (
  SELECT i, (
    SELECT c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = (item ->> 1)::name AND c.relkind NOT IN ('c', 'i', 'I')
      AND CASE WHEN item ->> 0 IS NULL THEN pg_table_is_visible(c.oid) ELSE n.nspname = (item ->> 0)::name END) AS oid
  FROM json_array_elements($1) WITH ORDINALITY AS list(item, i)
)
