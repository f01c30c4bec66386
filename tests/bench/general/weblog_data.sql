-- A month of page views, in order of time. A few sites, pages and visitors have most of the views.
CREATE TABLE views AS
WITH drawn AS (
  SELECT n, skewed(n // 3, 1, 6000) AS site,
    CASE WHEN below(n // 3, 2, 4) = 0 THEN skewed(n // 3, 3, scaled(100_000))
      ELSE below(n // 3, 3, scaled(3_000_000)) END AS visitor,
    CASE WHEN below(n, 4, 4) = 0 THEN below(n, 5, scaled(10_000_000)) ELSE skewed(n, 5, 300) END AS page,
    skewed(n, 6, scaled(4_000_000)) AS phrase,
    below(n, 7, 100) < 13 AS searched,
    timestamp '2025-07-01' + to_seconds(n * 31 * 86400 // scaled(10_000_000) + below(n, 8, 60)) AS viewed_at
  FROM range(scaled(10_000_000)) rows (n)
)
SELECT
  -- One view in ten thousand is logged twice.
  (bits(n - (n % 10_000 = 1)::int, 9) << 30) + n // 2 AS view_id,
  viewed_at,
  viewed_at::date AS view_date,
  site AS site_id,
  (bits(visitor, 10) << 28) + visitor AS visitor_id,
  (bits(visitor + below(n // 3, 11, 2), 12) >> 1)::int AS client_ip,
  skewed(visitor, 13, 4000) AS region_id,
  skewed(visitor, 14, 40)::smallint AS browser_id,
  (below(visitor, 15, 10) = 0)::smallint AS is_mobile,
  CASE WHEN below(visitor, 15, 10) = 0 THEN 'Model ' || skewed(visitor, 16, 150) ELSE '' END AS phone_model,
  one_of(visitor, 17, [1920, 1366, 1536, 1280, 390, 1440, 2560, 412, 1024, 3840])::smallint AS screen_width,
  'https://' || word(site, 18) || site || '.example.com/' || word(page, 19) || '/' || word(page + site, 20)
    || '-' || word(page, 21) || '/' || page || CASE WHEN page % 3 = 0 THEN '' ELSE
    '?utm_source=' || word(page, 22) || '&session=' || md5(page::text)[:8 + page % 24] END AS url,
  CASE WHEN below(n, 23, 5) = 0 THEN '' ELSE
    'http' || CASE WHEN n % 4 = 0 THEN '://www.' ELSE 's://' END || word(skewed(n, 24, 9000), 25)
    || skewed(n, 24, 9000) || '.example.org/' || word(n, 26) || '?from=' || skewed(n, 27, 5000) END AS referrer,
  foreign_word(page, 28) || ' ' || foreign_word(page + site, 29) || ' ' || word(page, 21) || ' — '
    || foreign_word(site, 30) || ' ' || page % 50_000 AS title,
  CASE WHEN searched THEN foreign_word(phrase, 31) || ' ' || word(phrase, 32) || ' ' || phrase // 7 ELSE '' END
    AS search_phrase,
  CASE WHEN searched THEN 1 + skewed(n, 33, 30) ELSE 0 END::smallint AS search_engine_id,
  CASE WHEN below(n, 34, 150) = 0 THEN 1 + skewed(n, 35, 18) ELSE 0 END::smallint AS ad_network_id,
  (skewed(n, 36, 10) - 1)::smallint AS traffic_source,
  (below(n, 37, 14) = 0)::smallint AS is_refresh,
  one_of(n, 38, [200, 200, 200, 200, 304, 301, 404, 500])::smallint AS status,
  skewed(n, 39, 30_000) AS load_ms
FROM drawn ORDER BY n;
