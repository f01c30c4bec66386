-- Natural queries whose plain plan is quadratic or worse. PostgreSQL answers most of them from its indexes.

-- range/between
SELECT count(*), sum(z.id) FROM readings r JOIN zones z ON r.level BETWEEN z.low AND z.high;

-- range/in_where
SELECT count(*), sum(r.id) FROM zones z, readings r WHERE z.low <= r.level AND z.high > r.level;

-- range/left
SELECT count(*), count(r.id) FROM zones z LEFT JOIN readings r ON r.level >= z.low AND r.level < z.high;

-- range/semi
SELECT count(*) FROM zones z WHERE EXISTS (SELECT 1 FROM readings r WHERE r.level BETWEEN z.low AND z.high);

-- range/anti
SELECT count(*) FROM zones z WHERE NOT EXISTS (SELECT 1 FROM readings r WHERE r.level BETWEEN z.low AND z.high);

-- range/counted
SELECT sum((SELECT count(*) FROM readings r WHERE r.level BETWEEN z.low AND z.high)) FROM zones z;

-- band/plain
SELECT count(*) FROM readings a JOIN readings b ON b.level BETWEEN a.level - 10 AND a.level + 10;

-- band/with_equality
SELECT count(*) FROM readings a JOIN readings b ON a.sensor = b.sensor AND b.level > a.level AND b.level <= a.level + 60;

-- overlap/plain
SELECT count(*) FROM stays a JOIN stays b
  ON a.arrived <= b.departed AND b.arrived <= a.departed AND b.arrived > a.arrived - 40;

-- overlap/with_equality
SELECT count(*) FROM stays a JOIN stays b
  ON a.ward = b.ward AND a.id <> b.id AND b.arrived >= a.arrived AND b.arrived < a.departed;

-- latest/lateral
SELECT count(*), sum(p.price) FROM readings r,
LATERAL (SELECT price FROM prices WHERE sensor = r.sensor AND since <= r.level ORDER BY since DESC LIMIT 1) p;

-- latest/left_lateral
SELECT count(*), sum(p.price) FROM zones z
LEFT JOIN LATERAL (SELECT price FROM prices WHERE since > z.high ORDER BY since LIMIT 1) p ON true;

-- latest/scalar
SELECT sum((SELECT price FROM prices p WHERE p.sensor = r.sensor AND since < r.level ORDER BY since DESC LIMIT 1))
FROM readings r;

-- latest/max
SELECT sum(r.level - (SELECT max(since) FROM prices p WHERE p.sensor = r.sensor AND since <= r.level)) FROM readings r;

-- either_key/inner
SELECT count(*), sum(a.id) FROM signups s JOIN accounts a ON a.email = s.email OR a.phone = s.phone;

-- either_key/left
SELECT count(*), count(a.id) FROM signups s LEFT JOIN accounts a ON a.email = s.email OR a.phone = s.phone;

-- either_key/anti
SELECT count(*) FROM signups s WHERE NOT EXISTS (SELECT 1 FROM accounts a WHERE a.email = s.email OR a.phone = s.phone);

-- either_key/in_list
SELECT count(*) FROM signups s JOIN accounts a ON s.phone IN (a.email, a.phone);

-- null_safe/inner
SELECT count(*) FROM signups s JOIN accounts a ON s.email = a.email OR (s.email IS NULL AND a.email IS NULL);

-- null_safe/left
SELECT count(*), count(a.id) FROM signups s
LEFT JOIN accounts a ON (a.email IS NULL AND s.email IS NULL) OR a.email = s.email;

-- subquery/exists_under_or
SELECT count(*) FROM accounts a WHERE tier = 3 OR EXISTS (SELECT 1 FROM payments WHERE account_id = a.id AND amount > 400);

-- subquery/exists_in_case
SELECT sum(CASE WHEN tier < 10 THEN 0 WHEN EXISTS (SELECT 1 FROM payments WHERE account_id = a.id) THEN 1 ELSE 2 END)
FROM accounts a;

-- subquery/correlated_in
SELECT count(*) FROM accounts a WHERE tier > 90 OR tier IN (SELECT amount FROM payments WHERE account_id = a.id);

-- subquery/inequality
SELECT sum((SELECT sum(amount) FROM payments q WHERE q.account_id = p.account_id AND q.id < p.id)) FROM payments p;

-- subquery/all
SELECT count(*) FROM accounts a WHERE tier * 5 > ALL (SELECT amount FROM payments WHERE account_id = a.id);

-- subquery/top_two
SELECT sum(amount) FROM accounts a,
LATERAL (SELECT amount FROM payments WHERE account_id = a.id ORDER BY amount DESC LIMIT 2) largest;

-- recursion/counting
WITH RECURSIVE steps (n, last) AS (SELECT 1, steps FROM sizes UNION ALL SELECT n + 1, last FROM steps WHERE n < last)
SELECT sum(n) FROM steps;

-- recursion/chain
WITH RECURSIVE walk (id) AS (SELECT 0 UNION ALL SELECT target FROM walk JOIN links USING (id))
SELECT count(*), max(id) FROM walk;

-- recursion/reachable
WITH RECURSIVE seen (id) AS (SELECT id FROM links WHERE id < 3 UNION SELECT target FROM seen JOIN links USING (id))
SELECT count(*), max(id) FROM seen;

-- many_tables/chain
SELECT count(*) FROM ring r1, ring r4, ring r7, ring r10, ring r13, ring r16, ring r19, ring r22, ring r25,
  ring r28, ring r31, ring r34, ring r37, ring r40, ring r2, ring r5, ring r8, ring r11, ring r14, ring r17,
  ring r20, ring r23, ring r26, ring r29, ring r32, ring r35, ring r38, ring r3, ring r6, ring r9, ring r12,
  ring r15, ring r18, ring r21, ring r24, ring r27, ring r30, ring r33, ring r36, ring r39
WHERE r1.target = r2.id AND r2.target = r3.id AND r3.target = r4.id AND r4.target = r5.id
  AND r5.target = r6.id AND r6.target = r7.id AND r7.target = r8.id AND r8.target = r9.id
  AND r9.target = r10.id AND r10.target = r11.id AND r11.target = r12.id AND r12.target = r13.id
  AND r13.target = r14.id AND r14.target = r15.id AND r15.target = r16.id AND r16.target = r17.id
  AND r17.target = r18.id AND r18.target = r19.id AND r19.target = r20.id AND r20.target = r21.id
  AND r21.target = r22.id AND r22.target = r23.id AND r23.target = r24.id AND r24.target = r25.id
  AND r25.target = r26.id AND r26.target = r27.id AND r27.target = r28.id AND r28.target = r29.id
  AND r29.target = r30.id AND r30.target = r31.id AND r31.target = r32.id AND r32.target = r33.id
  AND r33.target = r34.id AND r34.target = r35.id AND r35.target = r36.id AND r36.target = r37.id
  AND r37.target = r38.id AND r38.target = r39.id AND r39.target = r40.id;
