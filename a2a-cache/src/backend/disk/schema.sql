-- Times are milliseconds since 1970.

CREATE TABLE entries (
  id        INTEGER PRIMARY KEY AUTOINCREMENT,
  namespace TEXT NOT NULL,
  agent     TEXT NOT NULL,
  digest    TEXT NOT NULL,
  expires   INTEGER,       -- NULL for never
  checksum  BLOB NOT NULL, -- SQLite does not notice damage within a value
  entry     BLOB NOT NULL,
  UNIQUE (namespace, agent, digest)
);
CREATE INDEX entries_by_expiry ON entries (expires) WHERE expires IS NOT NULL;

CREATE TABLE tags (
  entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
  tag   TEXT NOT NULL,
  PRIMARY KEY (tag, entry)
) WITHOUT ROWID;
CREATE INDEX tags_by_entry ON tags (entry);

-- The entries of a namespace, narrowed by `agent` or `tag` if one is set, are void up to an id. They
-- are deleted a batch at a time, so that a wide invalidation never holds the file's lock for long.
CREATE TABLE cuts (
  namespace TEXT NOT NULL,
  agent     TEXT,
  tag       TEXT,
  up_to     INTEGER NOT NULL
);

CREATE TABLE leases (
  namespace TEXT NOT NULL,
  agent     TEXT NOT NULL,
  digest    TEXT NOT NULL,
  holder    TEXT,          -- NULL when only the count of failures is left
  tags      TEXT NOT NULL, -- a JSON array
  since     INTEGER NOT NULL,
  expires   INTEGER NOT NULL,
  failures  INTEGER NOT NULL,
  PRIMARY KEY (namespace, agent, digest)
);
CREATE INDEX leases_by_expiry ON leases (expires);

-- `target` has a tag's digest in place of the tag.
-- `nonce` tells a row from one with the same id in a file that was emptied or replaced.
CREATE TABLE log (
  id        INTEGER PRIMARY KEY,
  nonce     TEXT NOT NULL DEFAULT (hex(randomblob(8))),
  namespace TEXT NOT NULL,
  origin    TEXT NOT NULL,
  target    TEXT NOT NULL
);
INSERT INTO log (namespace, origin, target) VALUES ('', '', '');

-- The place in the log up to which the file is swept. A file from an earlier release lacks this table
-- until its first sweep.
CREATE TABLE swept (cursor TEXT NOT NULL);
INSERT INTO swept SELECT id || ':' || nonce FROM log;
