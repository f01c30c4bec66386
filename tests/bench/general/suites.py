"""Every suite of general SQL."""

from bench.general import tpcds, tpch
from bench.general.suite import FOLDER, from_files

WEBLOG = from_files("weblog")
EVERYDAY = from_files("everyday")
FUNCTIONS = from_files("functions")
CLIFFS = from_files("cliffs", reference="PostgreSQL", indexes=(FOLDER / "cliffs_indexes.sql").read_text())
ALL = [tpch.SUITE, tpcds.SUITE, WEBLOG, EVERYDAY, FUNCTIONS, CLIFFS]
