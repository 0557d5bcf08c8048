-- What eviction knows. The first store adds these tables to a file. A release that does not know them
-- can share it: its deletions cascade to `ranks`, and its entries are ranked later.
-- Costs, demand and the clock are logarithms, as `memory/worth.rs` explains.

CREATE TABLE ranks (
  entry         INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE,
  unit          TEXT NOT NULL,
  bytes         INTEGER NOT NULL,
  cost_per_byte REAL NOT NULL,
  demand        REAL NOT NULL,
  is_proven     INTEGER NOT NULL,
  recent_until  REAL -- by `eviction.clock`; NULL once the entry is not recent
);
CREATE INDEX ranks_by_worth ON ranks (recent_until, unit, is_proven, cost_per_byte + demand);

-- One row. Every entry up to the id `ranked_up_to` has a rank.
CREATE TABLE eviction (
  clock         REAL NOT NULL,
  proven_bytes  INTEGER NOT NULL,
  ranked_up_to  INTEGER NOT NULL,
  typical_costs TEXT NOT NULL -- a JSON object, by unit
);
INSERT INTO eviction VALUES (0, 0, 0, '{}');

CREATE TRIGGER rank_proven AFTER UPDATE OF is_proven ON ranks WHEN new.is_proven AND NOT old.is_proven
BEGIN UPDATE eviction SET proven_bytes = proven_bytes + new.bytes; END;
CREATE TRIGGER rank_deleted AFTER DELETE ON ranks WHEN old.is_proven
BEGIN UPDATE eviction SET proven_bytes = proven_bytes - old.bytes; END;
