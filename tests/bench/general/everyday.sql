-- What analysts and BI tools write. A large result is summed up, so that the client's time does not count.

-- report/monthly
SELECT date_trunc('month', ts), kind, count(*), sum(amount), avg(score) FROM events GROUP BY 1, 2 ORDER BY 1, 2;

-- report/daily_users
SELECT ts::date, count(DISTINCT user_id) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;

-- report/hour_by_weekday
SELECT extract(dow FROM ts), extract(hour FROM ts), count(*) FROM events GROUP BY 1, 2 ORDER BY 1, 2;

-- report/pivot
SELECT extract(year FROM ts), sum(CASE WHEN kind = 'purchase' THEN amount ELSE 0 END),
  sum(CASE WHEN kind = 'refund' THEN amount ELSE 0 END), sum(CASE WHEN kind = 'cart' THEN amount ELSE 0 END),
  count(*) FILTER (WHERE kind = 'view')
FROM events GROUP BY 1 ORDER BY 1;

-- report/unit_prices
SELECT kind, avg(amount / quantity), sum(round(amount * (1 - discount), 2)) FROM events GROUP BY 1 ORDER BY 1;

-- report/histogram
SELECT floor(amount / 50) * 50, count(*) FROM events GROUP BY 1 ORDER BY 1;

-- report/percentiles
SELECT kind, percentile_cont(0.5) WITHIN GROUP (ORDER BY score), percentile_cont(0.99) WITHIN GROUP (ORDER BY score)
FROM events GROUP BY 1 ORDER BY 1;

-- report/several_distincts
SELECT kind, count(DISTINCT user_id), count(DISTINCT product_id), count(DISTINCT ts::date) FROM events
GROUP BY 1 ORDER BY 1;

-- report/star
SELECT u.country, p.category, sum(e.amount), count(*)
FROM events e JOIN users u ON u.id = e.user_id JOIN products p ON p.id = e.product_id
WHERE e.kind = 'purchase' AND u.plan <> 'free' GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 20;

-- report/cube
SELECT u.country, u.plan, e.kind, grouping(u.country, u.plan, e.kind), count(*), sum(e.amount)
FROM events e JOIN users u ON u.id = e.user_id GROUP BY CUBE (u.country, u.plan, e.kind) ORDER BY 4, 1, 2, 3;

-- report/rollup
SELECT extract(year FROM ts), extract(quarter FROM ts), extract(month FROM ts), sum(amount) FROM events
GROUP BY ROLLUP (1, 2, 3) ORDER BY 1, 2, 3;

-- report/cohorts
WITH firsts AS (SELECT user_id, date_trunc('month', min(ts)) AS cohort FROM events GROUP BY 1)
SELECT cohort, date_trunc('month', ts), count(DISTINCT user_id) FROM events JOIN firsts USING (user_id)
GROUP BY 1, 2 ORDER BY 1, 2 LIMIT 50;

-- report/funnel
WITH steps AS (
  SELECT user_id, min(ts) FILTER (WHERE kind = 'view') AS viewed, min(ts) FILTER (WHERE kind = 'cart') AS carted,
    max(ts) FILTER (WHERE kind = 'purchase') AS bought
  FROM events GROUP BY 1)
SELECT count(viewed), count(*) FILTER (WHERE carted > viewed), count(*) FILTER (WHERE carted > viewed AND bought > carted)
FROM steps;

-- report/year_on_year
WITH monthly AS (
  SELECT product_id, date_trunc('month', ts) AS period, sum(amount) AS revenue FROM events GROUP BY 1, 2)
SELECT count(*), sum(this.revenue - earlier.revenue)
FROM monthly this JOIN monthly earlier
  ON this.product_id = earlier.product_id AND this.period = earlier.period + interval '1 year';

-- group/millions_of_keys
SELECT count(*), max(n), max(spent) FROM (
  SELECT user_id, product_id, count(*) AS n, sum(amount) AS spent FROM events GROUP BY 1, 2) pairs;

-- group/dependent_keys
SELECT u.id, u.name, u.email, u.country, sum(e.quantity) FROM users u JOIN events e ON e.user_id = u.id
GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 1 LIMIT 10;

-- group/duplicates
SELECT count(*) FROM (SELECT DISTINCT user_id, kind, ts::date FROM events) once;

-- filter/one_day
SELECT kind, count(*), sum(amount) FROM events WHERE ts::date = date '2025-03-14' GROUP BY 1 ORDER BY 1;

-- filter/one_month
SELECT count(*), sum(amount) FROM events WHERE date_trunc('month', ts) = timestamp '2024-11-01';

-- filter/one_year
SELECT count(*), avg(score) FROM events WHERE extract(year FROM ts) = 2025 AND kind IN ('cart', 'purchase');

-- filter/newest
SELECT id, ts, user_id, kind, amount, page, tags FROM events ORDER BY ts DESC LIMIT 50;

-- filter/deep_page
SELECT id, amount FROM events WHERE amount IS NOT NULL ORDER BY amount DESC, id LIMIT 20 OFFSET 5000;

-- text/regex_filter
SELECT count(*) FROM events WHERE page ~ '^/(garden|timber)/[a-z]+/item-[0-9]{2,3}\?';
-- text/regex_filter in DuckDB
SELECT count(*) FROM events WHERE regexp_matches(page, '^/(garden|timber)/[a-z]+/item-[0-9]{2,3}\?');

-- text/regex_extract
SELECT substring(page FROM 'ref=([a-z]+)'), count(*) FROM events GROUP BY 1 ORDER BY 1;
-- text/regex_extract in DuckDB
SELECT regexp_extract(page, 'ref=([a-z]+)', 1), count(*) FROM events GROUP BY 1 ORDER BY 1;

-- text/sections
SELECT upper(split_part(page, '/', 2)), count(*) FROM events GROUP BY 1 ORDER BY 1;

-- text/labels
SELECT kind || ': ' || quantity, count(*) FROM events GROUP BY 1 ORDER BY 1;

-- text/search
SELECT count(*) FROM events WHERE lower(page) LIKE '%kettle%' OR tags ILIKE '%ZINC%';

-- text/tags
SELECT tag, count(*) FROM (SELECT unnest(string_to_array(tags, ',')) AS tag FROM events) split GROUP BY 1 ORDER BY 1;

-- text/json_fields
SELECT properties ->> 'device', avg((properties ->> 'ms')::int) FROM events
WHERE (properties -> 'test' ->> 'arm') = 'b' GROUP BY 1 ORDER BY 1;

-- text/paths
SELECT max(length(path)), count(DISTINCT path) FROM (
  SELECT string_agg(status, '>' ORDER BY placed_at) AS path FROM orders GROUP BY user_id) paths;

-- window/latest_by_rank
SELECT count(*), sum(amount) FROM (
  SELECT amount, row_number() OVER (PARTITION BY user_id ORDER BY ts DESC) AS position FROM events) ranked
WHERE position = 1;

-- window/latest_distinct_on
SELECT count(*), sum(amount) FROM (SELECT DISTINCT ON (user_id) amount FROM events ORDER BY user_id, ts DESC) latest;

-- window/top_three
SELECT count(*), sum(score) FROM (
  SELECT score, rank() OVER (PARTITION BY product_id ORDER BY score DESC) AS position FROM events) ranked
WHERE position <= 3;

-- window/sessions
SELECT count(*) FILTER (WHERE previous IS NULL OR ts - previous > interval '30 minutes') FROM (
  SELECT ts, lag(ts) OVER (PARTITION BY user_id ORDER BY ts) AS previous FROM events) gaps;

-- window/running_totals
SELECT max(so_far), sum(so_far) FROM (
  SELECT sum(amount) OVER (PARTITION BY user_id ORDER BY ts) AS so_far FROM events) running;

-- window/moving_average
SELECT avg(recent) FROM (SELECT avg(score) OVER (ORDER BY ts ROWS 99 PRECEDING) AS recent FROM events) moving;

-- window/share_of_total
SELECT max(score / whole) FROM (SELECT score, sum(score) OVER (PARTITION BY product_id) AS whole FROM events) shares;

-- window/deciles
SELECT decile, count(*), sum(spent) FROM (
  SELECT ntile(10) OVER (ORDER BY sum(total), user_id) AS decile, sum(total) AS spent FROM orders GROUP BY user_id) tiles
GROUP BY 1 ORDER BY 1;

-- subquery/exists_under_or
SELECT plan, count(*) FROM users u
WHERE EXISTS (SELECT 1 FROM orders o WHERE o.user_id = u.id AND o.status = 'returned')
  OR EXISTS (SELECT 1 FROM tickets t WHERE t.user_id = u.id AND t.severity > 2)
GROUP BY 1 ORDER BY 1;

-- subquery/never_ordered
SELECT country, count(*) FROM users u WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.user_id = u.id)
GROUP BY 1 ORDER BY 1;

-- subquery/not_in
SELECT count(*) FROM events WHERE user_id NOT IN (SELECT user_id FROM tickets);

-- subquery/above_own_average
SELECT count(*) FROM events e WHERE score > 1.5 * (SELECT avg(score) FROM events same WHERE same.user_id = e.user_id);

-- subquery/inequality_in_aggregate
SELECT status, avg((SELECT count(*) FROM orders earlier WHERE earlier.user_id = o.user_id AND earlier.placed_at < o.placed_at))
FROM orders o GROUP BY 1 ORDER BY 1;

-- subquery/in_case
SELECT CASE WHEN id IN (SELECT user_id FROM tickets) THEN 'complained'
  WHEN EXISTS (SELECT 1 FROM orders o WHERE o.user_id = u.id) THEN 'ordered' ELSE 'idle' END AS segment, count(*)
FROM users u GROUP BY 1 ORDER BY 1;

-- subquery/last_order
SELECT sum((SELECT total FROM orders o WHERE o.user_id = u.id ORDER BY placed_at DESC LIMIT 1)) FROM users u;

-- join/unused_outer
SELECT e.kind, sum(e.amount) FROM events e
LEFT JOIN (SELECT user_id, count(*) AS placed FROM orders GROUP BY 1) o ON o.user_id = e.user_id
LEFT JOIN (SELECT DISTINCT id FROM products) p ON p.id = e.product_id
GROUP BY 1 ORDER BY 1;

-- join/ranges
SELECT carrier, count(*) FROM events JOIN networks ON address BETWEEN first_address AND last_address
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- join/intervals
SELECT count(*), sum(o.total) FROM promotions p JOIN orders o ON o.placed_at >= p.starts_at AND o.placed_at < p.ends_at;

-- join/within_a_week
SELECT count(*) FROM orders o JOIN events e
  ON e.user_id = o.user_id AND e.ts BETWEEN o.placed_at - interval '7 days' AND o.placed_at;

-- join/latest_earlier_row
SELECT count(*), sum(o.total * r.rate) FROM orders o, LATERAL (
  SELECT rate FROM rates WHERE currency = o.user_id % 8 AND valid_from <= o.placed_at ORDER BY valid_from DESC LIMIT 1) r;
-- join/latest_earlier_row in DuckDB
SELECT count(*), sum(o.total * r.rate) FROM orders o
ASOF JOIN rates r ON r.currency = o.user_id % 8 AND r.valid_from <= o.placed_at;

-- join/null_safe
SELECT u.plan, sum(c.members) FROM users u
JOIN (SELECT country, signed_up, count(*) AS members FROM users GROUP BY 1, 2) c
  ON (u.country = c.country OR (u.country IS NULL AND c.country IS NULL)) AND u.signed_up = c.signed_up
GROUP BY 1 ORDER BY 1;

-- join/full
SELECT count(*), count(o.user_id), count(t.user_id)
FROM (SELECT user_id, sum(total) FROM orders GROUP BY 1) o
FULL JOIN (SELECT user_id, max(severity) FROM tickets GROUP BY 1) t ON o.user_id = t.user_id;

-- join/calendar
SELECT d::date, count(o.id) FROM generate_series(timestamp '2025-01-01', timestamp '2025-03-31', interval '1 day') days (d)
LEFT JOIN orders o ON o.placed_at::date = d::date GROUP BY 1 ORDER BY 1;

-- set/churned
SELECT count(*) FROM (
  SELECT user_id FROM events WHERE ts < '2025-01-01' EXCEPT SELECT user_id FROM events WHERE ts >= '2025-10-01') gone;

-- set/union
SELECT count(*) FROM (SELECT user_id, ts::date FROM events WHERE kind = 'purchase'
  UNION SELECT user_id, placed_at::date FROM orders) active;

-- recursion/hierarchy
WITH RECURSIVE chain (id, salary, depth) AS (
  SELECT id, salary, 0 FROM staff WHERE manager_id IS NULL
  UNION ALL SELECT s.id, s.salary, depth + 1 FROM staff s JOIN chain c ON s.manager_id = c.id)
SELECT depth, count(*), sum(salary) FROM chain GROUP BY 1 ORDER BY 1;
