-- A dump of what the first release's system broker stored, on the simulator.
BEGIN TRANSACTION;
CREATE TABLE actions (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, actor TEXT NOT NULL, action TEXT NOT NULL,
    target TEXT NOT NULL
);
INSERT INTO "actions" VALUES(1,1798519386.039,'root','drain','GPU 0');
INSERT INTO "actions" VALUES(2,1798519386.051,'root','reopen','GPU 0');
INSERT INTO "actions" VALUES(3,1798519386.052,'root','drain','GPU 1');
CREATE TABLE cells (
    id INTEGER PRIMARY KEY, user TEXT NOT NULL, kernel TEXT NOT NULL, notebook TEXT, record TEXT NOT NULL
);
INSERT INTO "cells" VALUES(1,'root','e220d63edc2c','train.ipynb','{"began":1798519385.255,"kernel":"e220d63edc2c","notebook":"train.ipynb","code":"e575ff788a05b8ed","waited_seconds":0,"run_seconds":0.1761,"gpu_seconds":0.1085,"yielded_seconds":0.0,"memory_at_start":0,"peak_memory":8388608,"launches":51,"waits":50,"host_copy_bytes":4096,"device_copy_bytes":0,"neighbours":[],"outsiders":0}');
INSERT INTO "cells" VALUES(2,'root','91e09844955a','explore.ipynb','{"began":1798519385.447,"kernel":"91e09844955a","notebook":"explore.ipynb","code":"e060635fd8f22456","waited_seconds":0,"run_seconds":0.4077,"gpu_seconds":0.3922,"yielded_seconds":0.0,"memory_at_start":0,"peak_memory":0,"launches":196,"waits":0,"host_copy_bytes":0,"device_copy_bytes":0,"neighbours":[],"outsiders":0}');
INSERT INTO "cells" VALUES(3,'root','e220d63edc2c','train.ipynb','{"began":1798519385.508,"kernel":"e220d63edc2c","notebook":"train.ipynb","code":"3c06c02dec3b1213","waited_seconds":0,"run_seconds":0.5096,"gpu_seconds":0.1059,"yielded_seconds":0.3566,"memory_at_start":8388608,"peak_memory":8388608,"launches":50,"waits":50,"host_copy_bytes":0,"device_copy_bytes":0,"neighbours":[{"user":"root","name":"explore.ipynb","slowed_seconds":0.3534,"beside_seconds":0}],"outsiders":0}');
CREATE TABLE draining (gpu TEXT PRIMARY KEY);
INSERT INTO "draining" VALUES('GPU-8ee11884-147f-42fa-b114-13dda2dda683');
CREATE TABLE usage (
    start INTEGER NOT NULL, user TEXT NOT NULL, gpu_seconds REAL NOT NULL, memory_gib_hours REAL NOT NULL,
    waited_seconds REAL NOT NULL, yielded_seconds REAL NOT NULL, PRIMARY KEY (start, user)
) WITHOUT ROWID;
INSERT INTO "usage" VALUES(1798518600,'root',0.606633878,1.57698219720047772864e-04,0.0,0.356611678);
CREATE INDEX cells_by_user ON cells (user, id);
COMMIT;
PRAGMA user_version = 1;
