BEGIN TRANSACTION;
CREATE TABLE spanward_events (
	id INTEGER NOT NULL,
	run_id TEXT NOT NULL,
	at DOUBLE NOT NULL,
	subject TEXT NOT NULL,
	number INTEGER NOT NULL,
	state TEXT NOT NULL,
	facts TEXT NOT NULL,
	content TEXT NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(run_id) REFERENCES spanward_runs (id) ON DELETE CASCADE
);
INSERT INTO "spanward_events" VALUES(1,'trip',1700000001.0,'run',0,'open','{"trace_id": "09a2e00ef6e29380b3d39b410fd3c7bf", "span_id": "c7dce87a5da41fc4", "agent": "travel", "version": ""}','{"goal": "book a trip", "failure": null}');
INSERT INTO "spanward_events" VALUES(2,'trip',1700000002.0,'branch',1,'open','{"name": "hotel", "parent": 0}','{}');
INSERT INTO "spanward_events" VALUES(3,'trip',1700000003.0,'action',1,'planned','{"tool": "book", "key": "e624b19b-39b3-4507-87b9-c14a35bb75ab", "branch": 1, "declared": {"effect": "write", "idempotent": "no", "reversibility": "reversible", "timing": "immediate"}}','{"arguments": {"day": {"$": "date", "value": "2024-02-29"}}}');
INSERT INTO "spanward_events" VALUES(4,'trip',1700000004.0,'action',1,'started','{}','{}');
INSERT INTO "spanward_events" VALUES(5,'trip',1700000005.0,'action',1,'done','{}','{"result": {"$": "tuple", "value": ["room", 7]}}');
INSERT INTO "spanward_events" VALUES(6,'trip',1700000006.0,'action',2,'planned','{"tool": "confirm", "key": "f4e8bf65-4e8c-433e-9664-f00b94226764", "branch": 1, "declared": {"effect": "write", "idempotent": "no", "reversibility": "irreversible", "timing": "deferred"}}','{"arguments": {}}');
INSERT INTO "spanward_events" VALUES(7,'trip',1700000007.0,'action',2,'waiting','{}','{}');
CREATE TABLE spanward_format (
	version INTEGER NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "spanward_format" VALUES(1);
CREATE TABLE spanward_runs (
	id TEXT NOT NULL,
	trace_id TEXT NOT NULL,
	agent TEXT NOT NULL,
	status TEXT NOT NULL,
	started_at DOUBLE NOT NULL,
	holder TEXT,
	lease_until DOUBLE,
	has_late_result BOOLEAN NOT NULL,
	expires_at DOUBLE,
	PRIMARY KEY (id)
);
INSERT INTO "spanward_runs" VALUES('trip','09a2e00ef6e29380b3d39b410fd3c7bf','travel','open',1700000000.0,'16a9478d7bcb2e63940c4c8b76d8c1b5',1700000030.0,0,NULL);
CREATE INDEX ix_spanward_runs_trace_id ON spanward_runs (trace_id);
CREATE INDEX ix_spanward_runs_lease_until ON spanward_runs (lease_until);
CREATE INDEX ix_spanward_runs_expires_at ON spanward_runs (expires_at);
CREATE INDEX ix_spanward_runs_status ON spanward_runs (status);
CREATE INDEX ix_spanward_runs_holder ON spanward_runs (holder);
CREATE INDEX ix_spanward_events_run_id ON spanward_events (run_id);
COMMIT;
