-- One function, cast or aggregate at a time, under the cheapest aggregate that shows its results.

-- integer/add
SELECT sum(i + small) FROM t;
-- integer/multiply
SELECT sum(big * small) FROM t;
-- integer/divide
SELECT sum(i / small) FROM t;
-- integer/modulo
SELECT sum(i % 7) FROM t;
-- integer/abs
SELECT sum(abs(i)) FROM t;
-- integer/bits
SELECT sum((i & 255) | (small << 3)) FROM t;
-- integer/gcd
SELECT sum(gcd(i, small)) FROM t;

-- float/arithmetic
SELECT sum(x * unit + x / small) FROM t;
-- float/sqrt
SELECT sum(sqrt(x)) FROM t;
-- float/ln
SELECT sum(ln(x)) FROM t;
-- float/exp
SELECT sum(exp(unit)) FROM t;
-- float/power
SELECT sum(power(x, unit)) FROM t;
-- float/trigonometry
SELECT sum(sin(x) + atan2(unit, x)) FROM t;
-- float/floor
SELECT sum(floor(x)) FROM t;
-- float/round
SELECT sum(round(x)) FROM t;

-- numeric/add
SELECT sum(amount + rate) FROM t;
-- numeric/multiply
SELECT sum(amount * rate) FROM t;
-- numeric/divide
SELECT sum(amount / rate) FROM t;
-- numeric/divide_by_integer
SELECT sum(amount / small) FROM t;
-- numeric/modulo
SELECT sum(amount % 7) FROM t;
-- numeric/round
SELECT sum(round(amount, 1)) FROM t;
-- numeric/trunc
SELECT sum(trunc(amount)) FROM t;
-- numeric/ceil
SELECT sum(ceil(amount)) FROM t;
-- numeric/abs
SELECT sum(abs(amount - 500)) FROM t;
-- numeric/compare
SELECT count(*) FROM t WHERE amount > rate * 20000;
-- numeric/sqrt
SELECT sum(sqrt(amount)) FROM t;
-- numeric/ln
SELECT sum(ln(amount)) FROM t;
-- numeric/power
SELECT sum(power(rate, 2)) FROM t;

-- conditional/case_integer
SELECT sum(CASE WHEN small < 30 THEN i WHEN small < 60 THEN small ELSE 0 END) FROM t;
-- conditional/case_numeric
SELECT sum(CASE WHEN flag THEN amount ELSE 0 END) FROM t;
-- conditional/case_text
SELECT max(CASE label WHEN 'oak' THEN name WHEN 'tea' THEN 'drink' ELSE label END) FROM t;
-- conditional/coalesce
SELECT sum(coalesce(sparse, small)) FROM t;
-- conditional/nullif
SELECT count(nullif(small, 7)) FROM t;
-- conditional/greatest
SELECT sum(greatest(i, small, sparse)) FROM t;
-- conditional/in_integers
SELECT count(*) FROM t WHERE small IN (2, 3, 5, 7, 11, 13, 17, 19, 23, 29);
-- conditional/in_texts
SELECT count(*) FROM t WHERE label IN ('oak', 'tea', 'lantern', 'refrigerator');
-- conditional/between
SELECT count(*) FROM t WHERE x BETWEEN 100 AND 200 OR i < small;
-- conditional/distinct_from
SELECT count(*) FROM t WHERE sparse IS DISTINCT FROM small;

-- string/length
SELECT sum(length(accented)) FROM t;
-- string/octet_length
SELECT sum(octet_length(url)) FROM t;
-- string/octet_length in DuckDB
SELECT sum(strlen(url)) FROM t;
-- string/upper
SELECT max(upper(name)) FROM t;
-- string/lower
SELECT max(lower(name)) FROM t;
-- string/lower_accented
SELECT max(lower(accented)) FROM t;
-- string/upper_few_values
SELECT max(upper(label)) FROM t;
-- string/concatenate
SELECT max(label || '-' || name) FROM t;
-- string/concat
SELECT max(concat(name, small, label)) FROM t;
-- string/concat_ws
SELECT max(concat_ws(', ', label, name, sparse)) FROM t;
-- string/substring
SELECT max(substring(url, 9, 12)) FROM t;
-- string/substring_accented
SELECT max(substring(accented, 3, 6)) FROM t;
-- string/left
SELECT max(left(name, 5)) FROM t;
-- string/right
SELECT max(right(url, 7)) FROM t;
-- string/strpos
SELECT sum(strpos(url, '?q=')) FROM t;
-- string/replace
SELECT max(replace(url, 'example', 'test')) FROM t;
-- string/translate
SELECT max(translate(name, 'aeiou', '12345')) FROM t;
-- string/trim
SELECT max(rtrim(name, '0123456789 ')) FROM t;
-- string/pad
SELECT max(lpad(int_text, 10, '0')) FROM t;
-- string/repeat
SELECT max(repeat(label, 3)) FROM t;
-- string/reverse
SELECT max(reverse(name)) FROM t;
-- string/split_part
SELECT max(split_part(url, '/', 4)) FROM t;
-- string/starts_with
SELECT count(*) FROM t WHERE starts_with(url, 'https://m');
-- string/compare
SELECT count(*) FROM t WHERE name < csv;
-- string/ascii
SELECT sum(ascii(name)) FROM t;
-- string/format
SELECT max(format('%s has %s', label, small)) FROM t;
-- string/format in DuckDB
SELECT max(format('{} has {}', label, small)) FROM t;
-- string/md5
SELECT max(md5(name)) FROM t;
-- string/sha256
SELECT max(encode(sha256(convert_to(name, 'UTF8')), 'hex')) FROM t;
-- string/sha256 in DuckDB
SELECT max(sha256(name)) FROM t;
-- string/base64
SELECT max(encode(convert_to(name, 'UTF8'), 'base64')) FROM t;
-- string/base64 in DuckDB
SELECT max(base64(encode(name))) FROM t;
-- string/to_hex
SELECT max(to_hex(big)) FROM t;
-- string/to_hex in DuckDB
SELECT max(lower(to_hex(big))) FROM t;

-- pattern/like_prefix
SELECT count(*) FROM t WHERE name LIKE 'gar%';
-- pattern/like_infix
SELECT count(*) FROM t WHERE url LIKE '%timber%';
-- pattern/like_several
SELECT count(*) FROM t WHERE url LIKE '%oak%/1_3%tea';
-- pattern/ilike
SELECT count(*) FROM t WHERE name ILIKE '%Walnut%';
-- pattern/similar
SELECT count(*) FROM t WHERE name SIMILAR TO '(oak|tea) %[0-9]{4}';
-- pattern/similar in DuckDB
SELECT count(*) FROM t WHERE name SIMILAR TO '(oak|tea) .*[0-9]{4}';
-- pattern/regex_match
SELECT count(*) FROM t WHERE url ~ '/[0-9]+7\?q=[a-m]';
-- pattern/regex_match in DuckDB
SELECT count(*) FROM t WHERE regexp_matches(url, '/[0-9]+7\?q=[a-m]');
-- pattern/regex_extract
SELECT max(substring(url FROM '//([a-z]+)\.')) FROM t;
-- pattern/regex_extract in DuckDB
SELECT max(regexp_extract(url, '//([a-z]+)\.', 1)) FROM t;
-- pattern/regex_replace
SELECT max(regexp_replace(name, '[0-9]+', '#')) FROM t;
-- pattern/regex_replace_all
SELECT max(regexp_replace(name, '[aeiou]', '', 'g')) FROM t;
-- pattern/regex_split
SELECT sum(cardinality(regexp_split_to_array(name, '\s+'))) FROM t;
-- pattern/regex_split in DuckDB
SELECT sum(len(regexp_split_to_array(name, '\s+'))) FROM t;

-- time/extract_year
SELECT sum(extract(year FROM d)) FROM t;
-- time/extract_hour
SELECT sum(extract(hour FROM ts)) FROM t;
-- time/extract_weekday
SELECT sum(extract(dow FROM ts)) FROM t;
-- time/extract_week
SELECT sum(extract(week FROM d)) FROM t;
-- time/extract_epoch
SELECT sum(extract(epoch FROM ts)) FROM t;
-- time/date_part
SELECT sum(date_part('month', ts)) FROM t;
-- time/trunc_day
SELECT max(date_trunc('day', ts + interval '1 hour')) FROM t;
-- time/trunc_month
SELECT count(DISTINCT date_trunc('month', ts)) FROM t;
-- time/trunc_week
SELECT count(DISTINCT date_trunc('week', ts)) FROM t;
-- time/bin
SELECT count(DISTINCT date_bin('6 hours', ts, timestamp '2000-01-03')) FROM t;
-- time/bin in DuckDB
SELECT count(DISTINCT time_bucket(interval '6 hours', ts)) FROM t;
-- time/add_days
SELECT max(d + small) FROM t;
-- time/add_months
SELECT max(ts + interval '1 month') FROM t;
-- time/multiply_interval
SELECT max(ts + small * interval '1 minute') FROM t;
-- time/subtract_dates
SELECT sum(d - date '2000-01-01') FROM t;
-- time/subtract_times
SELECT max(ts - d::timestamp) FROM t;
-- time/age
SELECT sum(extract(year FROM age(ts, timestamp '1990-01-01'))) FROM t;
-- time/make_date
SELECT max(make_date(1950 + small, 1 + small % 12, 1 + small % 28)) FROM t;
-- time/from_epoch
SELECT max(to_timestamp(big / 4000) AT TIME ZONE 'UTC') FROM t;
-- time/time_zone
SELECT max(ts AT TIME ZONE 'UTC' AT TIME ZONE 'America/New_York') FROM t;

-- format/time_to_char
SELECT max(to_char(ts, 'YYYY-MM-DD HH24:MI')) FROM t;
-- format/time_to_char in DuckDB
SELECT max(strftime(ts, '%Y-%m-%d %H:%M')) FROM t;
-- format/month_to_char
SELECT max(to_char(d, 'Mon YYYY')) FROM t;
-- format/month_to_char in DuckDB
SELECT max(strftime(d, '%b %Y')) FROM t;
-- format/number_to_char
SELECT max(to_char(big, 'FM9,999,999,999,999')) FROM t;
-- format/number_to_char in DuckDB
SELECT max(format('{:,}', big)) FROM t;
-- format/to_date
SELECT max(to_date(date_text, 'YYYY-MM-DD')) FROM t;
-- format/to_date in DuckDB
SELECT max(strptime(date_text, '%Y-%m-%d')::date) FROM t;
-- format/to_timestamp
SELECT max(to_timestamp(time_text, 'YYYY-MM-DD HH24:MI:SS')::timestamp) FROM t;
-- format/to_timestamp in DuckDB
SELECT max(strptime(time_text, '%Y-%m-%d %H:%M:%S')) FROM t;

-- cast/integer_to_float
SELECT sum(i::float8 * unit) FROM t;
-- cast/integer_to_numeric
SELECT sum(i::numeric(12, 2)) FROM t;
-- cast/integer_to_text
SELECT max(i::text) FROM t;
-- cast/float_to_integer
SELECT sum(x::int) FROM t;
-- cast/float_to_numeric
SELECT sum(x::numeric(10, 2)) FROM t;
-- cast/float_to_text
SELECT max(x::text) FROM t;
-- cast/numeric_to_integer
SELECT sum(amount::int) FROM t;
-- cast/numeric_to_float
SELECT sum(amount::float8) FROM t;
-- cast/numeric_to_numeric
SELECT sum(amount::numeric(10, 1)) FROM t;
-- cast/numeric_to_text
SELECT max(amount::text) FROM t;
-- cast/boolean_to_integer
SELECT sum(flag::int) FROM t;
-- cast/text_to_integer
SELECT sum(int_text::int) FROM t;
-- cast/text_to_float
SELECT sum(decimal_text::float8) FROM t;
-- cast/text_to_numeric
SELECT sum(decimal_text::numeric(12, 2)) FROM t;
-- cast/text_to_date
SELECT max(date_text::date) FROM t;
-- cast/text_to_timestamp
SELECT max(time_text::timestamp) FROM t;
-- cast/date_to_text
SELECT max(d::text) FROM t;
-- cast/timestamp_to_date
SELECT count(DISTINCT ts::date) FROM t;
-- cast/timestamp_to_text
SELECT max(ts::text) FROM t;

-- json/field
SELECT max(doc ->> 'k') FROM t;
-- json/number
SELECT sum((doc ->> 'n')::int) FROM t;
-- json/nested
SELECT sum((doc -> 'in' ->> 'v')::int) FROM t;
-- json/path
SELECT max(doc #>> '{list,2}') FROM t;
-- json/path in DuckDB
SELECT max(doc ->> '$.list[2]') FROM t;
-- json/contains
SELECT count(*) FROM t WHERE doc @> '{"k": "oak"}';
-- json/contains in DuckDB
SELECT count(*) FROM t WHERE json_contains(doc, '{"k": "oak"}');
-- json/has_key
SELECT count(*) FROM t WHERE doc ? 'in';
-- json/has_key in DuckDB
SELECT count(*) FROM t WHERE json_exists(doc, 'in');
-- json/array_length
SELECT sum(jsonb_array_length(doc -> 'list')) FROM t;
-- json/array_length in DuckDB
SELECT sum(json_array_length(doc, 'list')) FROM t;
-- json/build
SELECT max(jsonb_build_object('a', small, 'b', name) ->> 'b') FROM t;
-- json/build in DuckDB
SELECT max(json_object('a', small, 'b', name) ->> 'b') FROM t;
-- json/parse
SELECT sum((('[' || int_text || ']')::jsonb ->> 0)::int) FROM t;
-- json/parse in DuckDB
SELECT sum((('[' || int_text || ']')::json ->> 0)::int) FROM t;

-- array/subscript
SELECT sum(list[2]) FROM t;
-- array/length
SELECT sum(array_length(list, 1)) FROM t;
-- array/any
SELECT count(*) FROM t WHERE 7 = ANY (list);
-- array/any in DuckDB
SELECT count(*) FROM t WHERE list_contains(list, 7);
-- array/overlap
SELECT count(*) FROM t WHERE list && ARRAY[3, 5];
-- array/position
SELECT sum(array_position(list, small)) FROM t;
-- array/append
SELECT sum((array_append(list, i))[3]) FROM t;
-- array/slice
SELECT sum(array_length(list[1:2], 1)) FROM t;
-- array/build
SELECT sum((ARRAY[i, small, sparse])[1 + small % 3]) FROM t;
-- array/from_string
SELECT max((string_to_array(csv, ','))[2]) FROM t;
-- array/to_string
SELECT max(array_to_string(list, '-')) FROM t;
-- array/unnest
SELECT sum(element) FROM (SELECT unnest(list) AS element FROM t) elements;
-- array/series
SELECT sum(step) FROM (SELECT generate_series(1, small % 4) AS step FROM t) steps;
-- array/series in DuckDB
SELECT sum(step) FROM (SELECT unnest(generate_series(1, small % 4)) AS step FROM t) steps;

-- aggregate/count
SELECT small, count(sparse) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/sum_integer
SELECT small, sum(i) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/sum_bigint
SELECT small, sum(big) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/sum_float
SELECT small, sum(x) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/sum_numeric
SELECT small, sum(amount) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/avg_integer
SELECT small, avg(i) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/avg_numeric
SELECT small, avg(amount) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/min_max_numeric
SELECT small, min(amount), max(amount) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/min_max_text
SELECT small, min(name), max(name) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/min_max_time
SELECT small, min(ts), max(ts) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/filter
SELECT small, sum(i) FILTER (WHERE flag) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/bool
SELECT small, bool_and(flag), bool_or(flag) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/bit
SELECT small, bit_or(i), bit_xor(i) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/stddev_float
SELECT small, stddev(x) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/stddev_numeric
SELECT small, stddev(amount) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/variance_integer
SELECT small, var_pop(i) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/correlation
SELECT small, corr(x, x + unit) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/regression
SELECT small, regr_slope(x + unit, x) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/count_distinct_integer
SELECT small, count(DISTINCT i) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/count_distinct_text
SELECT small, count(DISTINCT name) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/sum_distinct
SELECT small, sum(DISTINCT sparse) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/median
SELECT small, percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/percentile_disc
SELECT small, percentile_disc(0.9) WITHIN GROUP (ORDER BY amount) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/mode
SELECT mode() WITHIN GROUP (ORDER BY least(small, 98)) FROM t;
-- aggregate/mode_text
SELECT mode() WITHIN GROUP (ORDER BY least(label, 'yarn')) FROM t;
-- aggregate/string_agg
SELECT small, length(string_agg(label, ',')) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/string_agg_ordered
SELECT small, md5(string_agg(label, ',' ORDER BY big, id)) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/array_agg
SELECT small, array_length(array_agg(i), 1) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/json_agg
SELECT small, jsonb_array_length(jsonb_agg(i)) FROM t GROUP BY 1 ORDER BY 1;
-- aggregate/json_agg in DuckDB
SELECT small, json_array_length(json_group_array(i)) FROM t GROUP BY 1 ORDER BY 1;

-- window/row_number
SELECT sum(v) FROM (SELECT row_number() OVER (PARTITION BY small ORDER BY id) AS v FROM t) w;
-- window/rank
SELECT sum(v) FROM (SELECT rank() OVER (PARTITION BY small ORDER BY i) AS v FROM t) w;
-- window/dense_rank
SELECT sum(v) FROM (SELECT dense_rank() OVER (ORDER BY d) AS v FROM t) w;
-- window/cume_dist
SELECT sum(v) FROM (SELECT cume_dist() OVER (PARTITION BY small ORDER BY x) AS v FROM t) w;
-- window/ntile
SELECT sum(v) FROM (SELECT ntile(100) OVER (ORDER BY x) AS v FROM t) w;
-- window/lag
SELECT sum(v) FROM (SELECT lag(i) OVER (PARTITION BY small ORDER BY id) AS v FROM t) w;
-- window/first_value
SELECT sum(v) FROM (SELECT first_value(i) OVER (PARTITION BY d ORDER BY id) AS v FROM t) w;
-- window/whole_sum
SELECT sum(v) FROM (SELECT sum(small) OVER () AS v FROM t) w;
-- window/running_sum
SELECT sum(v) FROM (SELECT sum(amount) OVER (ORDER BY id) AS v FROM t) w;
-- window/sliding_max
SELECT sum(v) FROM (SELECT max(i) OVER (ORDER BY id ROWS BETWEEN 50 PRECEDING AND 50 FOLLOWING) AS v FROM t) w;
-- window/range_count
SELECT sum(v) FROM (SELECT count(*) OVER (PARTITION BY small ORDER BY i RANGE 1000 PRECEDING) AS v FROM t) w;
