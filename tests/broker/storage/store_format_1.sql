BEGIN TRANSACTION;
CREATE TABLE actions (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, actor TEXT NOT NULL, action TEXT NOT NULL,
    target TEXT NOT NULL
);
INSERT INTO "actions" VALUES(1,1798000000.0,'root','drain','GPU 0');
CREATE TABLE cells (
    id INTEGER PRIMARY KEY, user TEXT NOT NULL, kernel TEXT NOT NULL, notebook TEXT, record TEXT NOT NULL
);
INSERT INTO "cells" VALUES(1,'student1','0123456789ab','train.ipynb','{"began":1798000000.0,"kernel":"0123456789ab","notebook":"train.ipynb","code":"0123456789abcdef","waited_seconds":0.1,"run_seconds":2.0,"gpu_seconds":1.4,"yielded_seconds":0.5,"memory_at_start":0,"peak_memory":8388608,"launches":50,"waits":50,"host_copy_bytes":0,"device_copy_bytes":0,"neighbours":[{"user":"student2","name":"a kernel of student2","slowed_seconds":0.5,"beside_seconds":0.0}],"outsiders":0}');
CREATE TABLE draining (gpu TEXT PRIMARY KEY);
INSERT INTO "draining" VALUES('GPU-0');
CREATE TABLE usage (
    start INTEGER NOT NULL, user TEXT NOT NULL, gpu_seconds REAL NOT NULL, memory_gib_hours REAL NOT NULL,
    waited_seconds REAL NOT NULL, yielded_seconds REAL NOT NULL, PRIMARY KEY (start, user)
) WITHOUT ROWID;
INSERT INTO "usage" VALUES(1798000200,'student1',12.5,0.25,0.1,0.5);
CREATE INDEX cells_by_user ON cells (user, id);
COMMIT;
PRAGMA user_version = 1;
