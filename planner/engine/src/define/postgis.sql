-- What CREATE EXTENSION postgis makes. @schema stands for its schema.

CREATE TABLE @schema.spatial_ref_sys (
    srid integer PRIMARY KEY CHECK (srid > 0 AND srid <= 998999),
    auth_name varchar(256),
    auth_srid integer,
    srtext varchar(2048),
    proj4text varchar(2048)
);

CREATE VIEW @schema.geometry_columns AS
SELECT current_database()::varchar(256) AS f_table_catalog, n.nspname AS f_table_schema,
    c.relname AS f_table_name, a.attname AS f_geometry_column,
    coalesce(postgis_typmod_dims(a.atttypmod), 2) AS coord_dimension, postgis_typmod_srid(a.atttypmod) AS srid,
    upper(rtrim(postgis_typmod_type(a.atttypmod), 'Z'))::varchar(30) AS type
FROM pg_catalog.pg_attribute a
    JOIN pg_catalog.pg_class c ON c.oid = a.attrelid
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE a.atttypid = 'geometry'::regtype AND c.relkind IN ('r', 'v', 'm') AND has_table_privilege(c.oid, 'SELECT');

CREATE VIEW @schema.geography_columns AS
SELECT current_database() AS f_table_catalog, n.nspname AS f_table_schema,
    c.relname AS f_table_name, a.attname AS f_geography_column,
    postgis_typmod_dims(a.atttypmod) AS coord_dimension, postgis_typmod_srid(a.atttypmod) AS srid,
    postgis_typmod_type(a.atttypmod) AS type
FROM pg_catalog.pg_attribute a
    JOIN pg_catalog.pg_class c ON c.oid = a.attrelid
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE a.atttypid = 'geography'::regtype AND c.relkind IN ('r', 'v', 'm') AND has_table_privilege(c.oid, 'SELECT');

GRANT SELECT ON @schema.spatial_ref_sys, @schema.geometry_columns, @schema.geography_columns TO PUBLIC;
