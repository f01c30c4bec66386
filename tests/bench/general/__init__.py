"""The suites of general SQL: named queries over generated tables, timed in Seine and in its peers."""
