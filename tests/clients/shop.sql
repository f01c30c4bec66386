CREATE SCHEMA "Back office";
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE customers (
    id serial PRIMARY KEY,
    name varchar(20) NOT NULL UNIQUE,
    spare int,
    mood mood,
    tags text[],
    joined timestamptz(3)
);
ALTER TABLE customers DROP spare;
CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer int REFERENCES customers ON DELETE CASCADE,
    amount numeric(8, 2) DEFAULT 1.5 CHECK (amount > 0.0),
    twice numeric(9, 2) GENERATED ALWAYS AS (amount + amount) STORED,
    details jsonb
);
CREATE INDEX orders_by_customer ON orders (customer, amount DESC);
CREATE TABLE "Back office"."Odd notes" ("the text" text COLLATE "C");
CREATE VIEW spending AS
    SELECT c.name, sum(o.amount) AS total FROM customers c JOIN orders o ON o.customer = c.id GROUP BY c.name;
CREATE VIEW big_spenders (who) AS SELECT name FROM spending WHERE total > 5;
CREATE SEQUENCE tickets START 100 INCREMENT 5;
COMMENT ON TABLE customers IS 'People who buy';
COMMENT ON COLUMN customers.name IS 'As signed';
GRANT SELECT ON customers TO PUBLIC;

INSERT INTO customers (name, mood, tags, joined)
VALUES ('Ann', 'glad', '{new,"a b"}', '2024-01-02 03:04:05.678+00'), ('Zoë', NULL, NULL, NULL);
INSERT INTO orders (customer, amount, details) VALUES (1, 10.25, '{"gift": true}'), (2, DEFAULT, NULL);
INSERT INTO "Back office"."Odd notes" VALUES (E'tab\tand\nline'), (''), (NULL);
CREATE MATERIALIZED VIEW order_count AS SELECT count(*) FROM orders;
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO PUBLIC;
