-- For SQL Server 2017 and later.

-- name: tables
SELECT DB_NAME(), s.name, o.name, IIF(s.name = SCHEMA_NAME(), 1, 0), IIF(o.type = 'V', 'view', 'table'),
       (SELECT SUM(p.rows) FROM sys.partitions p WHERE p.object_id = o.object_id AND p.index_id < 2),
       (SELECT CAST(e.value AS nvarchar(200)) FROM sys.extended_properties e
        WHERE e.class = 1 AND e.major_id = o.object_id AND e.minor_id = 0 AND e.name = 'MS_Description')
FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id
WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0
  AND (LOWER(o.name) LIKE LOWER(REPLACE($2, '[', '\[')) ESCAPE '\'
       OR CHARINDEX('.', $2) > 0 AND LOWER(s.name + '.' + o.name) LIKE LOWER(REPLACE($2, '[', '\[')) ESCAPE '\')
ORDER BY IIF(s.name = SCHEMA_NAME(), 0, 1), s.name, o.name

-- name: table
SELECT DB_NAME(), s.name, o.name, IIF(s.name = SCHEMA_NAME(), 1, 0), IIF(o.type = 'V', 'view', 'table'),
       (SELECT SUM(p.rows) FROM sys.partitions p WHERE p.object_id = o.object_id AND p.index_id < 2),
       (SELECT CAST(e.value AS nvarchar(1000)) FROM sys.extended_properties e
        WHERE e.class = 1 AND e.major_id = o.object_id AND e.minor_id = 0 AND e.name = 'MS_Description'),
       IIF(s.name IN ('sys', 'INFORMATION_SCHEMA'), 1, 0), 0,
       -- A temporal table's history holds its rows, so it is taken for a view of it.
       COALESCE(OBJECT_DEFINITION(o.object_id), (
         SELECT 'SELECT * FROM ' + QUOTENAME(SCHEMA_NAME(t.schema_id)) + '.' + QUOTENAME(t.name)
         FROM sys.tables t WHERE t.history_table_id = o.object_id))
FROM sys.all_objects o JOIN sys.schemas s ON s.schema_id = o.schema_id
WHERE o.type IN ('U', 'V', 'S') AND o.object_id = CASE
  WHEN CAST($1 AS nvarchar(600)) IS NULL THEN OBJECT_ID(QUOTENAME($2))
  -- A bare name in a view falls back on dbo.
  WHEN SCHEMA_ID($1) IS NOT NULL
    THEN COALESCE(OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2)), OBJECT_ID('dbo.' + QUOTENAME($2))) END

-- name: columns
SELECT c.name,
       TYPE_NAME(c.user_type_id) + CASE
         WHEN TYPE_NAME(c.user_type_id) IN ('decimal', 'numeric') THEN CONCAT('(', c.precision, ',', c.scale, ')')
         WHEN TYPE_NAME(c.user_type_id) NOT IN ('char', 'varchar', 'nchar', 'nvarchar', 'binary', 'varbinary') THEN ''
         WHEN c.max_length = -1 THEN '(max)'
         ELSE CONCAT('(', c.max_length / IIF(TYPE_NAME(c.user_type_id) LIKE 'n%', 2, 1), ')') END,
       IIF(c.is_nullable = 1, 1, 0), OBJECT_DEFINITION(c.default_object_id),
       IIF(c.is_identity = 1, 'identity',
           (SELECT g.definition FROM sys.computed_columns g WHERE g.object_id = c.object_id AND g.column_id = c.column_id)),
       (SELECT CAST(e.value AS nvarchar(500)) FROM sys.extended_properties e
        WHERE e.class = 1 AND e.major_id = c.object_id AND e.minor_id = c.column_id AND e.name = 'MS_Description'),
       IIF(c.is_hidden = 1, 1, 0)
FROM sys.all_columns c WHERE c.object_id = OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2))
ORDER BY c.is_hidden, c.column_id

-- name: primary_key
SELECT COL_NAME(k.object_id, k.column_id)
FROM sys.indexes i JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id = OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2)) AND i.is_primary_key = 1 AND k.key_ordinal > 0
ORDER BY k.key_ordinal

-- name: indexes
SELECT CONCAT(IIF(i.is_unique = 1, 'UNIQUE ', ''), 'INDEX ', i.name, ' (', (
         SELECT STRING_AGG(COL_NAME(k.object_id, k.column_id), ', ') WITHIN GROUP (ORDER BY k.key_ordinal)
         FROM sys.index_columns k WHERE k.object_id = i.object_id AND k.index_id = i.index_id AND k.key_ordinal > 0),
       ')', ' WHERE ' + i.filter_definition)
FROM sys.indexes i
WHERE i.object_id = OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2)) AND i.is_primary_key = 0 AND i.index_id > 0

-- name: checks
SELECT 'CHECK ' + definition FROM sys.check_constraints
WHERE parent_object_id = OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2))

-- name: foreign_keys
SELECT CONCAT('FOREIGN KEY (', c.own, ') REFERENCES ', OBJECT_SCHEMA_NAME(f.referenced_object_id), '.',
              OBJECT_NAME(f.referenced_object_id), '(', c.theirs, ') ON DELETE ',
              REPLACE(f.delete_referential_action_desc, '_', ' ') COLLATE DATABASE_DEFAULT)
FROM sys.foreign_keys f JOIN (
  SELECT constraint_object_id AS id,
         STRING_AGG(COL_NAME(parent_object_id, parent_column_id), ', ') WITHIN GROUP (ORDER BY constraint_column_id) AS own,
         STRING_AGG(COL_NAME(referenced_object_id, referenced_column_id), ', ') WITHIN GROUP (ORDER BY constraint_column_id) AS theirs
  FROM sys.foreign_key_columns GROUP BY constraint_object_id) c ON c.id = f.object_id
WHERE f.parent_object_id = OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2))

-- name: referenced_by
SELECT CONCAT(OBJECT_SCHEMA_NAME(f.parent_object_id), '.', OBJECT_NAME(f.parent_object_id), ': FOREIGN KEY (', (
         SELECT STRING_AGG(COL_NAME(parent_object_id, parent_column_id), ', ') WITHIN GROUP (ORDER BY constraint_column_id)
         FROM sys.foreign_key_columns WHERE constraint_object_id = f.object_id),
       ') ON DELETE ', REPLACE(f.delete_referential_action_desc, '_', ' ') COLLATE DATABASE_DEFAULT)
FROM sys.foreign_keys f WHERE f.referenced_object_id = OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2))

-- name: triggers
SELECT COALESCE(LEFT(OBJECT_DEFINITION(object_id), 1000), name) FROM sys.triggers
WHERE parent_id = OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2))

-- name: partitioned_by
SELECT COL_NAME(object_id, column_id) FROM sys.index_columns
WHERE object_id = OBJECT_ID(QUOTENAME($1) + '.' + QUOTENAME($2)) AND index_id < 2 AND partition_ordinal = 1

-- name: routine
SELECT SCHEMA_NAME(o.schema_id), o.name, OBJECT_DEFINITION(o.object_id) FROM sys.objects o
WHERE o.type IN ('FN', 'IF', 'TF', 'FS', 'FT', 'AF', 'SN', 'P')
  AND o.object_id = COALESCE(OBJECT_ID(QUOTENAME(CAST($1 AS nvarchar(128))) + '.' + QUOTENAME($2)), OBJECT_ID(QUOTENAME($2)))
