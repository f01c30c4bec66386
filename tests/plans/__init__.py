"""Being a package makes pytest put `tests` on the path, where `bench` is."""
