SELECT json_array(json_array('main', name), name, type, NULL, NULL)
FROM pragma_table_list
WHERE schema = 'main' AND type <> 'shadow' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' AND name LIKE ?1 ESCAPE '\'
ORDER BY name
