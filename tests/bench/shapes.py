"""Joins on geometry in two dimensions, with no index, beside SedonaDB."""

from bench.measure import Setup
from bench.sea import as_table, data_folder, fish_and_water, reefs
from bench.sedona import Sedona, compare
from bench.servers import Seine

# In metres, at the full size.
TRIAL_RADIUS = 100


def nearest(table: str, count: int) -> tuple[str, str]:
    select = "SELECT count(*), sum(ST_Distance(f.g, w.g)) FROM fish_map f"
    return (
        f"{select}, LATERAL (SELECT g FROM {table} ORDER BY g <-> f.g LIMIT {count}) w",
        f"{select} JOIN {table} w ON ST_KNN(f.g, w.g, {count}, false)",
    )


def pairs(table: str, test: str) -> tuple[str, str]:
    sql = f"SELECT count(*), sum(f.id), sum(w.id) FROM {table} f JOIN water_map w ON {test}"
    return sql, sql


def cases(radius: float) -> dict[str, tuple[str, str]]:
    """Each case as Seine and as SedonaDB spell it."""
    return {
        "The nearest point": nearest("water_map", 1),
        "Points within a radius": pairs("fish_map", f"ST_DWithin(f.g, w.g, {radius:.2f})"),
        "Points in polygons": pairs("reefs", "ST_Contains(f.g, w.g)"),
        "The five nearest polygons": nearest("reefs", 5),
    }


def run(setup: Setup) -> None:
    fish, water = fish_and_water(setup)
    sedona = Sedona()
    with Seine(setup.binary, data_folder(setup, fish, water)) as seine:
        sedona.hold("fish_map", as_table(fish), "id, ST_Point(x, y) AS g")
        sedona.hold("water_map", as_table(water), "id, ST_Point(x, y) AS g")
        sedona.hold("reefs", reefs(setup), "id, ST_GeomFromText(g) AS g")
        # Pairs grow with the square of the radius, so one trial finds that of one match for each fish.
        radius = TRIAL_RADIUS / setup.scale**0.5
        matches = seine.query(pairs("fish_map", f"ST_DWithin(f.g, w.g, {radius})")[0])[0][0]
        radius *= (len(fish) / max(matches, 1)) ** 0.5
        compare(f"{len(fish):,} fish and {len(water):,} points of water", seine, sedona, cases(radius))
