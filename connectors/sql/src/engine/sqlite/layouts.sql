-- For each [schema, name], in order: its layout, or null.
SELECT iif(s.name ISNULL, 'null', json_object(
  'schema', 'main', 'name', s.name, 'shown', s.name, 'root', s.name,
  'oddity', CASE WHEN s.rootpage = 0 THEN 'is not a plain table'
                 WHEN s.sql LIKE '%ON CONFLICT%' THEN 'has its own ways with conflicts'
                 WHEN replace(s.sql, ' ', '') LIKE '%PRIMARYKEY(%COLLATE%' THEN 'has a key with a collation of its own' END,
  'columns', json((
    SELECT json_group_array(json_object(
      'name', name, 'type', lower(type), 'nullable', json(iif("notnull" OR pk, 'false', 'true')),
      'is_computed', json(iif(hidden > 1, 'true', 'false')), 'has_default', json(iif(dflt_value NOT NULL, 'true', 'false'))))
    FROM pragma_table_xinfo(s.name))),
  'uniques', json((SELECT json_group_array(json(columns)) FROM (
    SELECT json_group_array(name ORDER BY pk) AS columns FROM pragma_table_info(s.name) WHERE pk HAVING count(*)
    UNION ALL
    SELECT (SELECT iif(i.partial OR min(cid) < 0 OR max(coll <> 'BINARY' AND i.origin = 'c')
                       OR (i.origin = 'u' AND replace(s.sql, ' ', '') LIKE '%UNIQUE(%COLLATE%'),
                       'null', json_group_array(name ORDER BY seqno))
            FROM pragma_index_xinfo(i.name) WHERE key)
    FROM pragma_index_list(s.name) i WHERE i."unique" AND i.origin <> 'pk'))),
  -- The event is the first such word in its text.
  'triggers', json((
    SELECT json_group_array(json_array(t.name, (
      SELECT value FROM json_each('["insert", "update", "delete"]') WHERE instr(text, ' ' || value || ' ')
      ORDER BY instr(text, ' ' || value || ' ') LIMIT 1)))
    FROM (SELECT name, lower(replace(replace(replace(sql, char(10), ' '), char(13), ' '), char(9), ' ')) AS text
          FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = s.name COLLATE NOCASE) t))))
FROM json_each(?1) asked
LEFT JOIN sqlite_schema s ON s.name = asked.value ->> 1 COLLATE NOCASE AND s.type IN ('table', 'view')
ORDER BY asked.key
