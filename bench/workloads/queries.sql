-- SQLite at work: inserts, an index, a join, grouping and sorting.
CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000000)
  SELECT i, i * 7919 % 10007 AS k, printf('name%d', i * 31 % 50021) AS s FROM n;
CREATE INDEX by_k ON t(k);
SELECT count(*), sum(a.i) FROM t a JOIN t b ON b.k = a.i WHERE a.i < 10007;
SELECT s, count(*) c FROM t GROUP BY s ORDER BY c DESC, s LIMIT 3;
