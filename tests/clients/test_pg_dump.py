"""pg_dump both ways, so that nobody is locked in, and postgres_fdw."""

from conftest import POSTGRES_BIN

CONTENTS = """
    SELECT * FROM customers ORDER BY id;
    SELECT * FROM orders ORDER BY id;
    SELECT * FROM "Back office"."Odd notes" ORDER BY 1;
    SELECT * FROM big_spenders;
    SELECT * FROM order_count;
    SELECT nextval('tickets');
    INSERT INTO customers (name) VALUES ('Next') RETURNING id;
    INSERT INTO orders (customer) VALUES (1) RETURNING *;
    \\d customers
    \\di
    \\dp
    SELECT obj_description('customers'::regclass);
"""


def test_a_dump_of_postgres_restores_into_seine(seine, postgres, shop):
    postgres.psql(shop)
    seine.psql(postgres.dump())
    assert seine.psql(CONTENTS) == postgres.psql(CONTENTS)


def test_a_dump_of_seine_restores_into_postgres_and_seine(seine, postgres, shop):
    seine.psql(shop)
    dump, copy = seine.dump(), seine.sibling()
    postgres.psql(dump)
    copy.psql(dump)
    assert seine.psql(CONTENTS) == postgres.psql(CONTENTS) == copy.psql(CONTENTS)


def test_a_cluster_is_dumped_as_a_view_of_its_members(seine, postgres):
    seine.psql("""
        CREATE TABLE jan AS SELECT 1 AS a;
        CREATE TABLE feb AS SELECT 2 AS a;
        CREATE CLUSTER sales FROM jan, feb;
        CREATE INDEX ON sales (a);
        CREATE CLUSTER feed (a serial, b int GENERATED ALWAYS AS IDENTITY) WITH (rows_per_member = 1);
        INSERT INTO feed DEFAULT VALUES;
    """)
    dump = seine.dump()
    for copy in postgres, seine.sibling():
        copy.psql(dump)
        assert copy.sql("SELECT a FROM sales ORDER BY a") == [(1,), (2,)]
        assert copy.sql("TABLE feed") == [(1, 1)]


def test_postgres_fdw_reads_and_appends(seine, postgres):
    seine.psql("CREATE TABLE t AS SELECT a, 'row ' || a AS b FROM generate_series(1, 1000) a")
    postgres.psql(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER seine FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port '{seine.port}', dbname '{seine.name}');
        CREATE USER MAPPING FOR seine SERVER seine OPTIONS (user '{seine.user}', password '{seine.password}');
        IMPORT FOREIGN SCHEMA public FROM SERVER seine INTO public;
        INSERT INTO t VALUES (1001, 'far');
    """)
    assert postgres.sql("SELECT count(*), max(a) FROM t WHERE b <> 'row 1'") == [(1000, 1001)]
    assert len(postgres.sql("SELECT * FROM t")) == 1001


def test_an_archive_replaces_what_is_there(seine, shop, tmp_path):
    seine.psql(shop)
    seine.dump("--format=custom", f"--file={tmp_path}/archive")
    seine.psql("DELETE FROM orders; COMMENT ON TABLE customers IS NULL")
    options = ["--clean", "--if-exists", "--single-transaction", f"--dbname={seine.url}"]
    seine.run(POSTGRES_BIN / "pg_restore", *options, tmp_path / "archive")
    assert seine.sql("SELECT count(*), obj_description('customers'::regclass) FROM orders") == [
        (2, "People who buy")
    ]


MAP = """
    CREATE EXTENSION postgis;
    INSERT INTO spatial_ref_sys (srid, auth_name) VALUES (990000, 'ours');
    CREATE TABLE sites (
        id serial,
        spot geometry(PointZ, 4326) DEFAULT ST_PointZ(0, 0, 0, 4326) CHECK (ST_X(spot) < 90),
        area geography,
        others geometry[]
    );
    CREATE INDEX ON sites USING gist (spot);
    INSERT INTO sites VALUES
        (1, 'POINT(0.1 2 3)', 'POLYGON((0 0,1 0,1 1,0 0))', '{POINT EMPTY:LINESTRING(0 0,1 1)}'),
        (2, DEFAULT, NULL, NULL);
    CREATE VIEW near AS
    SELECT id, ST_AsText(spot::geography) AS place, spot <-> 'SRID=4326;POINT(1 1)'::geometry AS gap
    FROM sites WHERE spot && ST_MakeEnvelope(0, 1, 5, 5, 4326) AND NOT spot = 'POINT(1 1)';
    CREATE VIEW whole AS SELECT ST_Extent(spot) AS extent FROM sites;
"""
MAP_CONTENTS = """
    SELECT * FROM sites ORDER BY id;
    SELECT * FROM near, whole;
    SELECT f_table_name, coord_dimension, srid, type FROM geometry_columns ORDER BY 1;
    SELECT auth_name FROM spatial_ref_sys WHERE srid IN (4326, 990000) ORDER BY srid;
    \\di sites*
"""


def test_tables_of_shapes_are_dumped_both_ways(seine, postgres):
    postgres.psql(MAP)
    seine.psql(MAP)
    wanted = postgres.psql(MAP_CONTENTS)
    for source, target in [(postgres, seine), (seine, postgres), (seine, seine)]:
        copy = target.sibling()
        copy.psql(source.dump())
        assert copy.psql(MAP_CONTENTS) == wanted


def test_a_system_of_ones_own_is_restored_over_a_built_in_one(seine):
    seine.psql("""
        CREATE EXTENSION postgis;
        UPDATE spatial_ref_sys SET auth_srid = 27700, srtext = 'ours' WHERE srid = 32761;
        INSERT INTO spatial_ref_sys (srid) VALUES (990000);
    """)
    dump = seine.dump()
    assert "PROJCS" not in dump
    copy = seine.sibling()
    copy.psql(dump)
    contents = "SELECT count(*), md5(string_agg(s::text, '' ORDER BY srid)) FROM spatial_ref_sys s"
    assert copy.sql(contents) == seine.sql(contents)
