-- The kinds of question that web analytics asks of one wide table. Every order is total.

-- count
SELECT count(*) FROM views;

-- count_filtered
SELECT count(*) FROM views WHERE ad_network_id <> 0;

-- sums
SELECT sum(ad_network_id), count(*), avg(screen_width), avg(load_ms) FROM views;

-- average_bigint
SELECT avg(visitor_id) FROM views;

-- date_range
SELECT min(view_date), max(view_date) FROM views;

-- many_sums
SELECT sum(load_ms), sum(load_ms + 1), sum(load_ms + 2), sum(load_ms + 3), sum(load_ms + 4), sum(load_ms + 5),
  sum(load_ms * 2), sum(load_ms * 3), sum(load_ms - screen_width), sum(load_ms + screen_width),
  sum(screen_width + 1), sum(screen_width + 2), sum(screen_width + 3), sum(screen_width + 4)
FROM views;

-- distinct_visitors
SELECT count(DISTINCT visitor_id) FROM views;

-- distinct_phrases
SELECT count(DISTINCT search_phrase) FROM views;

-- group_ad_networks
SELECT ad_network_id, count(*) FROM views WHERE ad_network_id <> 0 GROUP BY 1 ORDER BY 2 DESC, 1;

-- group_regions_distinct
SELECT region_id, count(DISTINCT visitor_id) FROM views GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- group_regions_mixed
SELECT region_id, count(*), sum(is_refresh), avg(load_ms), count(DISTINCT visitor_id)
FROM views GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- group_phones_distinct
SELECT browser_id, phone_model, count(DISTINCT visitor_id) FROM views WHERE phone_model <> ''
GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;

-- group_phrases
SELECT search_phrase, count(*) FROM views WHERE search_phrase <> '' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- group_phrases_distinct
SELECT search_phrase, count(DISTINCT visitor_id) FROM views WHERE search_phrase <> ''
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- group_engines_and_phrases
SELECT search_engine_id, search_phrase, count(*) FROM views WHERE search_phrase <> ''
GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;

-- group_visitors
SELECT visitor_id, count(*) FROM views GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- group_visitors_and_phrases
SELECT visitor_id, search_phrase, count(*) FROM views GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;

-- group_visitors_by_minute
SELECT visitor_id, extract(minute FROM viewed_at), search_phrase, count(*) FROM views
GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT 10;

-- group_addresses
SELECT search_engine_id, client_ip, count(*), sum(is_refresh), avg(screen_width) FROM views
WHERE search_phrase <> '' GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;

-- group_nearly_unique
SELECT view_id, client_ip, count(*), sum(is_refresh), avg(screen_width) FROM views
GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;

-- group_urls
SELECT url, count(*) FROM views GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- group_computed_keys
SELECT client_ip, client_ip - 1, client_ip / 256, client_ip % 256, count(*) FROM views
GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 1 LIMIT 10;

-- one_visitor
SELECT count(*), min(viewed_at) FROM views WHERE visitor_id = (SELECT min(visitor_id) FROM views);

-- like_count
SELECT count(*) FROM views WHERE url LIKE '%lantern%';

-- like_phrases
SELECT search_phrase, min(url), count(*) FROM views WHERE url LIKE '%lantern%' AND search_phrase <> ''
GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 10;

-- like_titles
SELECT search_phrase, min(url), min(title), count(*), count(DISTINCT visitor_id) FROM views
WHERE title LIKE '%погода%' AND url NOT LIKE '%/garden/%' AND search_phrase <> ''
GROUP BY 1 ORDER BY 4 DESC, 1 LIMIT 10;

-- like_ignoring_case
SELECT count(*) FROM views WHERE title ILIKE '%москва%';

-- top_whole_rows
SELECT * FROM views WHERE url LIKE '%quartz%' ORDER BY viewed_at, view_id, url LIMIT 10;

-- top_by_time
SELECT search_phrase FROM views WHERE search_phrase <> '' ORDER BY viewed_at, search_phrase LIMIT 10;

-- top_by_text
SELECT search_phrase FROM views WHERE search_phrase <> '' ORDER BY search_phrase LIMIT 10;

-- top_slowest
SELECT view_id, url, load_ms FROM views ORDER BY load_ms DESC, view_id, url LIMIT 10;

-- url_lengths
SELECT site_id, avg(length(url)), count(*) FROM views WHERE url <> ''
GROUP BY 1 HAVING count(*) > 100 ORDER BY 3 DESC, 1 LIMIT 25;

-- referrer_hosts
SELECT regexp_replace(referrer, '^https?://(?:www\.)?([^/]+)/.*$', '\1'), avg(length(referrer)), count(*),
  min(referrer)
FROM views WHERE referrer <> '' GROUP BY 1 HAVING count(*) > 100 ORDER BY 3 DESC, 1 LIMIT 25;

-- site_pages
SELECT url, count(*) FROM views
WHERE site_id = 2 AND view_date BETWEEN '2025-07-01' AND '2025-07-31' AND is_refresh = 0 AND url <> ''
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- site_titles
SELECT title, count(*) FROM views
WHERE site_id = 2 AND view_date BETWEEN '2025-07-08' AND '2025-07-21' AND status = 200
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10 OFFSET 20;

-- site_sources
SELECT traffic_source, search_engine_id,
  CASE WHEN search_engine_id = 0 AND ad_network_id = 0 THEN referrer ELSE '' END, url, count(*)
FROM views WHERE site_id = 2 AND is_refresh = 0 GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 1, 2, 3, 4 LIMIT 10 OFFSET 100;

-- site_screens
SELECT screen_width, browser_id, count(*) FROM views
WHERE site_id = 2 AND traffic_source IN (-1, 6) AND view_date >= '2025-07-10'
GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10;

-- site_minutes
SELECT date_trunc('minute', viewed_at), count(*) FROM views
WHERE site_id = 2 AND view_date BETWEEN '2025-07-14' AND '2025-07-15' AND is_refresh = 0
GROUP BY 1 ORDER BY 1 LIMIT 10 OFFSET 10;
