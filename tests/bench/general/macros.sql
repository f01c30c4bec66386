-- What the scripts that make data have in DuckDB, beside `scaled(size)`. A value depends only on its row's
-- number and on a stream's, so the data is the same with any number of threads and any version of DuckDB.
CREATE TEMP MACRO stir(x) AS xor(x, x >> 16) * 73244475 & 4294967295;
CREATE TEMP MACRO bits(n, stream) AS stir(stir(n::bigint * 2654435761 + stream::bigint * 1013904223 & 4294967295));
CREATE TEMP MACRO uniform(n, stream) AS (bits(n, stream) + 0.5::double) / 4294967296;
-- From 0 up to but not including `size`: evenly, or crowded towards 0.
CREATE TEMP MACRO below(n, stream, size) AS floor(uniform(n, stream) * size)::int;
CREATE TEMP MACRO skewed(n, stream, size) AS floor(pow(size + 1, uniform(n, stream)) - 1)::int;
CREATE TEMP MACRO one_of(n, stream, choices) AS choices[1 + skewed(n, stream, len(choices))];
CREATE TEMP MACRO word(n, stream) AS [
  'amber', 'basket', 'cedar', 'drill', 'engine', 'fabric', 'garden', 'harbor', 'island', 'jacket', 'kettle',
  'lantern', 'marble', 'needle', 'orchard', 'pepper', 'quartz', 'ribbon', 'saddle', 'timber', 'umbrella',
  'velvet', 'walnut', 'yarn', 'zinc', 'tea', 'oak', 'map', 'photography', 'refrigerator', 'bicycle', 'lamp'
][1 + below(n, stream, 32)];
CREATE TEMP MACRO foreign_word(n, stream) AS [
  'новости', 'погода', 'Купить', 'Москва', 'рецепты', 'фильмы', 'größe', 'Küche', 'café', 'Été', 'niño',
  'ταξίδι', '天气', '新闻', 'ニュース', 'şehir'
][1 + below(n, stream, 16)];
