-- For each [schema, name], in order: the routine in the first schema that has one, with all its overloads; or null.
SELECT coalesce((
  SELECT json_build_array(n.nspname, p.proname, string_agg(
    CASE WHEN p.prokind = 'a' THEN (SELECT a::text FROM pg_catalog.pg_aggregate a WHERE a.aggfnoid = p.oid)
         ELSE pg_get_functiondef(p.oid) END,
    E'\n' ORDER BY pg_get_function_identity_arguments(p.oid)))
  FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
  WHERE p.proname = (item ->> 1)::name
    AND CASE WHEN item ->> 0 IS NULL THEN n.nspname = ANY (current_schemas(true)) ELSE n.nspname = (item ->> 0)::name END
  GROUP BY n.nspname, p.proname
  ORDER BY array_position(current_schemas(true), n.nspname)
  LIMIT 1), 'null')
FROM json_array_elements($1) WITH ORDINALITY AS list(item, i)
ORDER BY i
