-- One JSON object. Patching an empty object drops the members that are null.
WITH target AS (
  SELECT name, type, sql FROM sqlite_schema
  WHERE type IN ('table', 'view')
    AND (name = ?1 COLLATE NOCASE OR ?1 COLLATE NOCASE IN ('"' || name || '"', 'main.' || name))
  ORDER BY name = ?1 DESC
  LIMIT 1
),
keys AS (
  SELECT s.name AS child, k."table" AS parent,
         'FOREIGN KEY (' || group_concat(k."from", ', ' ORDER BY k.seq) || ') REFERENCES ' || k."table"
           || coalesce('(' || group_concat(k."to", ', ' ORDER BY k.seq) || ')', '')
           || iif(k.on_update = 'NO ACTION', '', ' ON UPDATE ' || k.on_update)
           || iif(k.on_delete = 'NO ACTION', '', ' ON DELETE ' || k.on_delete) AS definition
  FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
  WHERE s.type = 'table'
  GROUP BY s.name, k.id
)
SELECT json_patch('{}', json_object(
  'identity', json_array('main', t.name),
  'table', t.name,
  'kind', t.type,
  'columns', json((
    SELECT json_group_array(json_patch('{}', json_object(
      'name', name,
      'type', coalesce(nullif(lower(type), ''), 'any'),
      'nullable', json(iif("notnull" OR (pk AND lower(type) = 'integer'), 'false', 'true')),
      'default', dflt_value,
      'generated', CASE hidden WHEN 2 THEN 'virtual' WHEN 3 THEN 'stored' END)))
    FROM pragma_table_xinfo(t.name) WHERE hidden <> 1)),
  'primary_key', json(nullif((SELECT json_group_array(name ORDER BY pk) FROM pragma_table_info(t.name) WHERE pk), '[]')),
  'indexes', json(nullif((
    SELECT json_group_array(sql) FROM sqlite_schema WHERE type = 'index' AND tbl_name = t.name AND sql NOT NULL), '[]')),
  'foreign_keys', json(nullif((SELECT json_group_array(definition) FROM keys WHERE child = t.name), '[]')),
  'referenced_by', json(nullif((
    SELECT json_group_array(child || ': ' || definition) FROM keys WHERE parent = t.name COLLATE NOCASE), '[]')),
  'triggers', json(nullif((
    SELECT json_group_array(sql) FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = t.name), '[]')),
  'definition', substr(t.sql, 1, 4000)))
FROM target t
