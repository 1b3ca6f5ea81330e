CREATE TABLE slots (
  kind TEXT PRIMARY KEY,
  salt BLOB NOT NULL,
  memory_kib INTEGER NOT NULL,
  passes INTEGER NOT NULL,
  wrapped BLOB NOT NULL
) STRICT;

CREATE TABLE setup (
  only INTEGER PRIMARY KEY CHECK (only = 1),
  document TEXT NOT NULL,
  mac BLOB NOT NULL
) STRICT;

-- The request itself is sealed. The other columns only find it.
CREATE TABLE requests (
  id TEXT NOT NULL UNIQUE,
  state TEXT NOT NULL,
  client INTEGER NOT NULL,
  join_key TEXT NOT NULL,
  expires_at INTEGER NOT NULL,
  keep_until INTEGER,
  sealed BLOB NOT NULL
) STRICT;
CREATE INDEX requests_by_state ON requests (state, expires_at);
CREATE INDEX requests_by_join_key ON requests (join_key);

-- What a change kept so that it can be undone. Its request and its image are sealed.
CREATE TABLE images (
  id TEXT PRIMARY KEY,
  state TEXT NOT NULL,
  keep_until INTEGER NOT NULL,
  request BLOB NOT NULL
) STRICT;
-- Apart, so that a change of state does not write the image again.
CREATE TABLE image_bytes (id TEXT PRIMARY KEY, sealed BLOB NOT NULL) STRICT;

-- AUTOINCREMENT remembers the highest number ever written, which tells a cut tail from an older file.
-- The MAC covers every other column.
CREATE TABLE audit (
  seq INTEGER PRIMARY KEY AUTOINCREMENT,
  call TEXT,
  facet TEXT,
  trace TEXT,
  record TEXT NOT NULL,
  previous BLOB NOT NULL,
  mac BLOB NOT NULL
) STRICT;
CREATE INDEX audit_by_call ON audit (call) WHERE call NOT NULL;
CREATE INDEX audit_by_facet ON audit (facet) WHERE facet NOT NULL;
CREATE INDEX audit_by_trace ON audit (trace) WHERE trace NOT NULL;
