-- Two years of a shop. Events and orders are in order of time, and no two events have the same time.
CREATE TABLE users AS
SELECT n::int AS id, word(n, 1) || ' ' || word(n, 2) AS name,
  word(n, 1) || '.' || n || '@' || one_of(n, 3, ['mail', 'post', 'inbox', 'corp']) || '.example.com' AS email,
  one_of(n, 4, ['US', 'DE', 'GB', 'FR', 'BR', 'IN', 'JP', 'CA', 'ES', 'IT', 'MX', NULL]) AS country,
  one_of(n, 5, ['free', 'basic', 'pro', 'enterprise']) AS plan,
  date '2022-01-01' + below(n, 6, 1000) AS signed_up
FROM range(scaled(250_000)) rows (n);

CREATE TABLE products AS
SELECT n::int AS id, word(n, 1) || ' ' || word(n, 7) || ' ' || n AS name, word(n, 8) AS category,
  'brand ' || skewed(n, 9, 200) AS brand, ((100 + skewed(n, 10, 50_000)) * 0.01)::numeric(10, 2) AS price
FROM range(scaled(20_000)) rows (n);

CREATE TABLE events AS
SELECT n AS id,
  timestamp '2024-01-01' + to_milliseconds(n * (730::bigint * 86_400_000 // scaled(5_000_000)) + below(n, 11, 999)) AS ts,
  CASE WHEN below(n, 12, 10) = 0 THEN skewed(n, 13, scaled(250_000)) ELSE below(n, 13, scaled(250_000)) END AS user_id,
  skewed(n, 14, scaled(20_000)) AS product_id,
  one_of(n, 15, ['view', 'click', 'search', 'cart', 'purchase', 'refund']) AS kind,
  1 + skewed(n, 16, 9) AS quantity,
  CASE WHEN below(n, 17, 20) > 0 THEN (50 + skewed(n, 18, 100_000)) * 0.01 END::numeric(12, 2) AS amount,
  (below(n, 19, 30) * 0.01)::numeric(4, 2) AS discount,
  uniform(n, 20) * 100 AS score,
  bits(n, 21) % (scaled(100_000) * 256) AS address,
  '/' || word(n, 22) || '/' || word(n, 23) || '/item-' || skewed(n, 14, scaled(20_000)) || '?ref=' || word(n, 24) AS page,
  word(n, 25) || CASE WHEN n % 3 > 0 THEN ',' || word(n, 26) ELSE '' END
    || CASE WHEN n % 4 = 0 THEN ',' || word(n, 27) ELSE '' END AS tags,
  ('{"device": "' || one_of(n, 28, ['phone', 'desktop', 'tablet']) || '", "ms": ' || skewed(n, 29, 5000)
    || ', "test": {"arm": "' || one_of(n, 30, ['a', 'b', 'c']) || '"}}')::json AS properties
FROM range(scaled(5_000_000)) rows (n) ORDER BY n;

CREATE TABLE orders AS
SELECT n::int AS id, below(n, 31, scaled(200_000)) AS user_id,
  timestamp '2024-01-01' + to_seconds(n * (730 * 86400 // scaled(1_000_000))) AS placed_at,
  one_of(n, 32, ['delivered', 'shipped', 'open', 'returned']) AS status,
  ((500 + skewed(n, 33, 200_000)) * 0.01)::numeric(12, 2) AS total
FROM range(scaled(1_000_000)) rows (n) ORDER BY n;

CREATE TABLE tickets AS
SELECT n::int AS id, below(n, 34, scaled(250_000)) AS user_id, 1 + skewed(n, 35, 4) AS severity
FROM range(scaled(100_000)) rows (n);

-- Blocks of addresses, with gaps between them.
CREATE TABLE networks AS
SELECT n * 256 AS first_address, n * 256 + 100 + below(n, 36, 156) AS last_address, 'carrier ' || skewed(n, 37, 50) AS carrier
FROM range(scaled(100_000)) rows (n);

CREATE TABLE promotions AS
SELECT n::int AS id, timestamp '2024-01-01' + to_minutes(below(n, 38, 730 * 1440)) AS starts_at,
  starts_at + to_minutes(30 + below(n, 39, 300)) AS ends_at
FROM range(scaled(5_000)) rows (n);

CREATE TABLE rates AS
SELECT (n % 8)::int AS currency, timestamp '2024-01-01' + to_seconds(n * (730 * 86400 // scaled(200_000))) AS valid_from,
  ((5000 + below(n, 40, 10_000)) * 0.0001)::numeric(8, 4) AS rate
FROM range(scaled(200_000)) rows (n) ORDER BY n;

CREATE TABLE staff AS
SELECT n::int AS id, CASE WHEN n > 0 THEN (n - 1) // 6 END::int AS manager_id, 30_000 + below(n, 41, 90_000) AS salary
FROM range(scaled(200_000)) rows (n);
