-- Each condition compares a catalogue column with a constant, or MariaDB would open every table.

-- name: tables
SELECT NULL, table_schema, table_name, table_schema = DATABASE(),
       CASE WHEN table_type LIKE '%VIEW' THEN 'view' WHEN create_options LIKE '%partitioned%' THEN 'partitioned table'
            WHEN table_type = 'SEQUENCE' THEN 'sequence' ELSE 'table' END,
       table_rows, IF(table_type LIKE '%VIEW', NULL, LEFT(table_comment, 200))
FROM information_schema.tables
WHERE (table_schema = DATABASE()
       OR DATABASE() IS NULL AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema'))
  AND LOWER(table_name) LIKE LOWER($2) ESCAPE X'5C'
ORDER BY table_schema, table_name

-- name: table
SELECT NULL, t.table_schema, t.table_name, t.table_schema = DATABASE(),
       CASE WHEN table_type LIKE '%VIEW' THEN 'view' WHEN create_options LIKE '%partitioned%' THEN 'partitioned table'
            WHEN table_type = 'SEQUENCE' THEN 'sequence' ELSE 'table' END,
       table_rows, IF(table_type LIKE '%VIEW', NULL, LEFT(table_comment, 1000)),
       LOWER(t.table_schema) IN ('mysql', 'sys', 'information_schema', 'performance_schema'),
       (SELECT transactions <> 'YES' FROM information_schema.engines e WHERE LOWER(e.engine) = LOWER(t.engine)),
       (SELECT view_definition FROM information_schema.views
        WHERE table_schema = COALESCE($1, DATABASE()) AND table_name = $2)
FROM information_schema.tables t
-- That one schema's names can be in any case.
WHERE t.table_schema = IF(LOWER($1) = 'information_schema', LOWER($1), COALESCE($1, DATABASE()))
  AND t.table_name = IF(LOWER($1) = 'information_schema', UPPER($2), $2)

-- name: columns
SELECT column_name, column_type, is_nullable = 'YES', NULLIF(column_default, 'NULL'),
       IF(extra LIKE '%auto_increment%', 'auto_increment', generation_expression), LEFT(column_comment, 500),
       extra LIKE '%INVISIBLE%' AS is_invisible
FROM information_schema.columns WHERE table_schema = $1 AND table_name = $2
ORDER BY is_invisible, ordinal_position

-- name: primary_key
SELECT column_name FROM information_schema.statistics
WHERE table_schema = $1 AND table_name = $2 AND index_name = 'PRIMARY' ORDER BY seq_in_index

-- name: indexes
SELECT CONCAT(IF(MAX(non_unique), '', 'UNIQUE '), IF(MAX(index_type) = 'BTREE', '', CONCAT(MAX(index_type), ' ')), 'INDEX ',
              index_name, ' (', GROUP_CONCAT(COALESCE(column_name, '(expression)') ORDER BY seq_in_index SEPARATOR ', '), ')')
FROM information_schema.statistics WHERE table_schema = $1 AND table_name = $2 AND index_name <> 'PRIMARY'
GROUP BY index_name

-- name: checks
SELECT CONCAT('CHECK (', c.check_clause, ')') FROM information_schema.check_constraints c
WHERE c.constraint_schema = $1 /*M! AND c.table_name = $2 */ AND c.constraint_name IN (
  SELECT constraint_name FROM information_schema.table_constraints
  WHERE table_schema = $1 AND table_name = $2 AND constraint_type = 'CHECK')

-- name: foreign_keys
SELECT CONCAT('FOREIGN KEY (', GROUP_CONCAT(k.column_name ORDER BY k.ordinal_position SEPARATOR ', '), ') REFERENCES ',
              IF(MAX(k.referenced_table_schema) = DATABASE(), '', CONCAT(MAX(k.referenced_table_schema), '.')),
              MAX(k.referenced_table_name), '(',
              GROUP_CONCAT(k.referenced_column_name ORDER BY k.ordinal_position SEPARATOR ', '),
              ') ON UPDATE ', MAX(r.update_rule), ' ON DELETE ', MAX(r.delete_rule))
FROM information_schema.key_column_usage k
JOIN information_schema.referential_constraints r ON r.constraint_name = k.constraint_name
WHERE k.table_schema = $1 AND k.table_name = $2 AND r.constraint_schema = $1 AND r.table_name = $2
  AND k.referenced_table_name IS NOT NULL
GROUP BY k.constraint_name

-- name: referenced_by
SELECT CONCAT(k.table_name, ': FOREIGN KEY (', GROUP_CONCAT(k.column_name ORDER BY k.ordinal_position SEPARATOR ', '),
              ') REFERENCES ', MAX(k.referenced_table_name), '(',
              GROUP_CONCAT(k.referenced_column_name ORDER BY k.ordinal_position SEPARATOR ', '),
              ') ON UPDATE ', MAX(r.update_rule), ' ON DELETE ', MAX(r.delete_rule))
FROM information_schema.key_column_usage k
JOIN information_schema.referential_constraints r ON r.constraint_name = k.constraint_name AND r.table_name = k.table_name
WHERE k.table_schema = $1 AND r.constraint_schema = $1 AND k.referenced_table_schema = $1
  AND k.referenced_table_name = $2 AND r.referenced_table_name = $2
GROUP BY k.table_name, k.constraint_name

-- name: triggers
SELECT CONCAT(trigger_name, ': ', action_timing, ' ', event_manipulation, ' ', LEFT(action_statement, 1000))
FROM information_schema.triggers WHERE event_object_schema = $1 AND event_object_table = $2

-- name: partitioned_by
SELECT CONCAT(MAX(partition_method), ' (', MAX(partition_expression), '), ', COUNT(*), ' partitions')
FROM information_schema.partitions WHERE table_schema = $1 AND table_name = $2

-- name: routine
SELECT routine_schema, routine_name, CONCAT(routine_type, ' SQL SECURITY ', security_type, ' ', routine_definition, X'0A')
FROM information_schema.routines
WHERE routine_schema = COALESCE($1, DATABASE()) AND routine_name = $2 AND routine_schema <> 'sys'
ORDER BY routine_type

-- name: layout
SELECT column_name, column_type, is_nullable = 'YES', COALESCE(generation_expression, '') <> '',
       COALESCE(column_default, 'NULL') <> 'NULL', extra LIKE '%auto_increment%', extra LIKE '%on update%'
FROM information_schema.columns WHERE table_schema = $1 AND table_name = $2
ORDER BY extra LIKE '%INVISIBLE%', ordinal_position

-- name: keys
SELECT index_name, non_unique = 0, IF(sub_part IS NULL, column_name, NULL)
FROM information_schema.statistics WHERE table_schema = $1 AND table_name = $2
ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index

-- name: trigger_events
SELECT trigger_name, LOWER(CONCAT(action_timing, ' ', event_manipulation))
FROM information_schema.triggers WHERE event_object_schema = $1 AND event_object_table = $2

-- name: referring
SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name
FROM information_schema.key_column_usage
WHERE referenced_table_schema = $1 AND referenced_table_name = $2
  AND CAST(referenced_table_name AS BINARY) = CAST(IF(@@lower_case_table_names, referenced_table_name, $2) AS BINARY)
ORDER BY table_schema, table_name, constraint_name, ordinal_position
