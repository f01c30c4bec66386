"""GDAL's ogr2ogr, which looks a layer's reference system up in spatial_ref_sys."""


def test_a_layer_gets_its_epsg_code_as_its_srid(seine, tmp_path):
    seine.psql("CREATE EXTENSION postgis")
    (tmp_path / "masts.csv").write_text("id,WKT\n1,POINT(10 20)\n")
    codes = [2263, 4269, 27700]
    for code in codes:
        options = ["-a_srs", f"EPSG:{code}", "-nln", f"masts_{code}"]
        seine.run("ogr2ogr", "-f", "PostgreSQL", f"PG:{seine.url}", tmp_path / "masts.csv", *options)
    assert seine.sql("SELECT srid FROM geometry_columns ORDER BY 1") == [(code,) for code in codes]
    assert "British National Grid" in seine.run("ogrinfo", "-so", f"PG:{seine.url}", "masts_27700")
