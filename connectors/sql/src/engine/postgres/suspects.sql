-- For each [schema, name, kind], in order: the functions that the name may call and that are not known to be
-- harmless, each with whether it could read any table. Every overload counts, since only the server knows which one a
-- call would take.
WITH RECURSIVE asked AS (
  SELECT i, item ->> 2 AS kind, (item ->> 1)::name AS name,
         CASE WHEN item ->> 0 IS NULL THEN current_schemas(true) ELSE ARRAY[(item ->> 0)::name] END AS schemas
  FROM json_array_elements($1) WITH ORDINALITY AS list(item, i)
),
-- Views, and the views beneath them. Objects below OID 16384 came with the server, and its own views are trusted.
-- pg_depend leaves out built-in functions, so the stored query tree is searched instead.
views(i, oid) AS (
  SELECT i, c.oid
  FROM asked JOIN pg_catalog.pg_class c ON c.relname = name JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  WHERE kind = 'Relation' AND n.nspname = ANY (schemas) AND c.relkind = 'v' AND c.oid >= 16384
  UNION
  SELECT i, c.oid
  FROM views JOIN pg_catalog.pg_rewrite r ON r.ev_class = views.oid AND r.ev_type = '1'
  CROSS JOIN regexp_matches(r.ev_action::text, ':relid (\d+)', 'g') AS found(ids)
  JOIN pg_catalog.pg_class c ON c.oid = ids[1]::oid
  WHERE c.relkind = 'v' AND c.oid >= 16384
),
calls(i, oid) AS (
  SELECT i, p.oid
  FROM asked JOIN pg_catalog.pg_proc p ON p.proname = name JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
  LEFT JOIN pg_catalog.pg_type first ON first.oid = p.proargtypes[0]
  WHERE n.nspname = ANY (schemas) AND CASE kind
    WHEN 'Function' THEN true
    WHEN 'Relation' THEN false
    ELSE p.pronargs >= 1 AND p.pronargs - p.pronargdefaults <= 1 AND first.typname <> 'internal'
         AND (kind = 'Field' OR first.typtype IN ('c', 'd', 'p') OR p.provariadic <> 0)
  END
  UNION
  SELECT i, ids[1]::oid
  FROM views JOIN pg_catalog.pg_rewrite r ON r.ev_class = views.oid AND r.ev_type = '1'
  CROSS JOIN regexp_matches(r.ev_action::text, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') AS found(ids)
),
suspects AS (
  SELECT i, jsonb_agg(DISTINCT jsonb_build_array(
    (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = p.pronamespace), p.proname,
    p.oid >= 16384 OR p.proname ~ '(_to_xml|^ts_(stat|rewrite)$|^pg_(read|logical|restore)_|^lo_|^lo(read|write)$|^set_config$)')) AS suspects
  FROM calls JOIN pg_catalog.pg_proc p USING (oid)
  WHERE NOT (
    -- A user's function can be declared STABLE and still write. The server's and its extensions' are believed.
    (p.oid < 16384 OR EXISTS (
      SELECT FROM pg_catalog.pg_depend d
      WHERE d.classid = 'pg_catalog.pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'))
    AND CASE WHEN p.provolatile = 'v'
      -- Volatile only because their answer changes.
      THEN p.proname ~ ('^(random(_normal)?|array_(shuffle|sample)|clock_timestamp|timeofday|current_query'
        '|gen_random_(uuid|bytes)|uuidv[47]|uuid_generate_v[14]|pg_\w+_size|pg_(safe_snapshot_)?blocking_pids'
        '|pg_is_in_recovery|pg_last_(wal|xact|committed)_\w+|pg_current_wal_\w+|pg_is_wal_replay_paused'
        '|pg_get_(wal_replay_pause_state|multixact_members|sequence_data)|pg_lock_status|pg_control_\w+'
        '|pg_partition_(tree|ancestors)|pg_stat_get_\w+|pg_stat_statements(_info)?|pg_xact_(status|commit_\w+)'
        '|txid_status|pg_sequence_last_value|pg_\w*collation_actual_version|pg_notification_queue_usage'
        '|pg_ls_(wal|tmp|log|archive_status)dir|pgstat(tuple(_approx)?|(gin|hash)?index)'
        '|pg_jit_available|pg_buffercache_(pages|summary|usage_counts))$')
      -- Not volatile, yet they take a transaction id or run SQL that they are handed.
      ELSE p.proname !~ '^(txid_current|pg_current_xact_id|\w+_to_xml\w*|crosstab\d?|connectby|xpath_table)$'
    END)
  GROUP BY i
)
SELECT coalesce(suspects, '[]') FROM asked LEFT JOIN suspects USING (i) ORDER BY i
