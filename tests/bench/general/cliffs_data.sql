-- Tables large enough that a plan which compares every pair of rows does not end.
CREATE TABLE zones AS
SELECT n::int AS id, (n * 50)::int AS low, (n * 50 + 10 + below(n, 1, 39))::int AS high FROM range(scaled(60_000)) rows (n);

CREATE TABLE readings AS
SELECT n::int AS id, (n % 5)::int AS sensor, below(n, 2, scaled(60_000) * 50) AS level FROM range(scaled(100_000)) rows (n);

CREATE TABLE stays AS
SELECT n::int AS id, (n % 3)::int AS ward, below(n, 3, scaled(60_000) * 20) AS arrived, arrived + below(n, 4, 40) AS departed
FROM range(scaled(60_000)) rows (n);

CREATE TABLE accounts AS
SELECT n::int AS id, CASE WHEN n % 5000 <> 7 THEN n * 2 END::int AS email, (n * 3)::int AS phone, below(n, 5, 100) AS tier
FROM range(scaled(60_000)) rows (n);

CREATE TABLE signups AS
SELECT n::int AS id, CASE WHEN n % 5000 <> 3 THEN below(n, 6, scaled(180_000)) END AS email, below(n, 7, scaled(240_000)) AS phone
FROM range(scaled(60_000)) rows (n);

CREATE TABLE payments AS
SELECT n::int AS id, below(n, 8, scaled(50_000)) AS account_id, below(n, 9, 500) AS amount FROM range(scaled(150_000)) rows (n);

CREATE TABLE prices AS
SELECT (n % 5)::int AS sensor, (n * 15)::int AS since, below(n, 10, 1000) AS price FROM range(scaled(200_000)) rows (n);

CREATE TABLE links AS SELECT n::int AS id, (n + 20)::int AS target FROM range(scaled(200_000)) rows (n);

CREATE TABLE ring AS
SELECT n::int AS id, ((n + 1) % size)::int AS target FROM (SELECT least(10, scaled(1000) // 10) AS size), range(10) rows (n) WHERE n < size;

CREATE TABLE sizes AS SELECT scaled(300_000)::int AS steps;
