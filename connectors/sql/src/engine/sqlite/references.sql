-- For each [schema, name], in order: the foreign keys that refer to it. One that names no columns means the primary key.
SELECT (
  SELECT json_group_array(json(reference)) FROM (
    SELECT json_object(
      'schema', 'main', 'table', s.name, 'columns', json_group_array(k."from" ORDER BY k.seq),
      'parent_columns', json_group_array(
        coalesce(k."to", (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1)) ORDER BY k.seq),
      'is_loose', json(iif(
        s.sql || (SELECT sql FROM sqlite_schema WHERE name = k."table" COLLATE NOCASE) LIKE '%COLLATE%' AND max((
          SELECT type NOT LIKE '%INT%' FROM pragma_table_info(k."table")
          WHERE coalesce(name = k."to" COLLATE NOCASE, pk = k.seq + 1))), 'true', 'false')),
      'on_delete', k.on_delete, 'on_update', k.on_update) AS reference
    FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
    WHERE s.type = 'table' AND s.sql LIKE '%REFERENCES%' AND k."table" = asked.value ->> 1 COLLATE NOCASE
    GROUP BY s.name, k.id))
FROM json_each(?1) asked
ORDER BY asked.key
