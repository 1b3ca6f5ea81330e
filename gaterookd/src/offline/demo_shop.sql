-- The demo's shop. Order 1001 was paid and handed to the carrier, but the webhook that marks it shipped failed.
BEGIN;
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, email TEXT NOT NULL);
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers ON DELETE CASCADE,
  status TEXT NOT NULL CHECK (status IN ('pending', 'shipped')),
  total_cents INTEGER NOT NULL,
  placed_at TEXT NOT NULL
);
CREATE TABLE order_events (
  id INTEGER PRIMARY KEY,
  order_id INTEGER NOT NULL REFERENCES orders ON DELETE CASCADE,
  at TEXT NOT NULL,
  event TEXT NOT NULL,
  detail TEXT NOT NULL
);

WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50)
INSERT INTO customers SELECT i, 'Customer ' || i, 'customer' || i || '@example.com' FROM n;

WITH RECURSIVE n(i) AS (SELECT 1001 UNION ALL SELECT i + 1 FROM n WHERE i < 1200)
INSERT INTO orders
SELECT i, i * 7 % 50 + 1, iif(i = 1001, 'pending', 'shipped'), 900 + i * 131 % 9000,
       datetime('now', '-3 days', ((i - 1001) * 10) || ' minutes')
FROM n;

INSERT INTO order_events (order_id, at, event, detail)
SELECT id, datetime(placed_at, '+1 minute'), 'paid', 'card captured' FROM orders
UNION ALL
SELECT id, datetime(placed_at, '+5 hours'), 'collected', 'parcel ' || (id * 977) FROM orders
UNION ALL
SELECT id, datetime(placed_at, '+6 hours'), iif(id = 1001, 'webhook_failed', 'webhook_ok'),
       iif(id = 1001, 'mark-shipped timed out; no retries left', 'marked shipped')
FROM orders;
COMMIT;
