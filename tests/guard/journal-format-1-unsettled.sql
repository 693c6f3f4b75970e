-- Written by commit 3d93285: four killed runs, whose leases have run out, and a paused one.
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
INSERT INTO "spanward_events" VALUES(1,'value-error',1.79867999013224101069e+09,'run',0,'open','{"trace_id": "80ee8d15fb10f412dd808b6b08a3407a", "span_id": "e567002a64841b7a", "agent": "unknown_service:python", "version": ""}','{"goal": "value-error", "failure": null}');
INSERT INTO "spanward_events" VALUES(2,'value-error',1.79867999013257551191e+09,'action',1,'planned','{"tool": "make", "key": "3e42d351-d2eb-419e-997a-b33749c29494", "branch": 0, "declared": {"effect": "write", "idempotent": "no", "reversibility": "reversible", "timing": "immediate"}}','{"arguments": {"thing": "a"}}');
INSERT INTO "spanward_events" VALUES(3,'value-error',1.79867999013276433947e+09,'action',1,'started','{"begun_by": "2b85ca60bb467d67-b5505a8b5d67"}','{}');
INSERT INTO "spanward_events" VALUES(4,'value-error',1.79867999022779655451e+09,'action',1,'failed','{"failure": "genuine", "rule": "unrecognised", "ended_by": "2b85ca60bb467d67-b5505a8b5d67", "step": "started"}','{"error": "ValueError: 12.50"}');
INSERT INTO "spanward_events" VALUES(5,'pause',1.79867999033620834352e+09,'run',0,'open','{"trace_id": "d298fee35d726c2b814f1b16784d9707", "span_id": "183bf370299b59a3", "agent": "unknown_service:python", "version": ""}','{"goal": "pause", "failure": null}');
INSERT INTO "spanward_events" VALUES(6,'pause',1.79867999033653426172e+09,'action',1,'planned','{"tool": "make", "key": "8a665c36-2430-4e1a-9b84-38201b65afc6", "branch": 0, "declared": {"effect": "write", "idempotent": "no", "reversibility": "reversible", "timing": "immediate"}}','{"arguments": {"thing": "a"}}');
INSERT INTO "spanward_events" VALUES(7,'pause',1.79867999033679413795e+09,'action',1,'started','{"begun_by": "126368114a2b6f85-d8150ad6d2e1"}','{}');
INSERT INTO "spanward_events" VALUES(8,'pause',1.79867999035090208054e+09,'action',1,'failed','{"rule": "paused", "ended_by": "126368114a2b6f85-d8150ad6d2e1", "step": "started"}','{}');
INSERT INTO "spanward_events" VALUES(9,'refusal',1.79867999042712116246e+09,'run',0,'open','{"trace_id": "ec9cd13e3827890f82672629814079a6", "span_id": "125c3c1aa6a076d6", "agent": "unknown_service:python", "version": ""}','{"goal": "refusal", "failure": null}');
INSERT INTO "spanward_events" VALUES(10,'refusal',1.79867999042734026909e+09,'action',1,'planned','{"tool": "make", "key": "39c62ed7-c4c8-46c4-9e49-7382360fb399", "branch": 0, "declared": {"effect": "write", "idempotent": "no", "reversibility": "reversible", "timing": "immediate"}}','{"arguments": {"thing": "a"}}');
INSERT INTO "spanward_events" VALUES(11,'refusal',1.7986799904275176525e+09,'action',1,'started','{"begun_by": "68968cde1213a77-894c3fa00177"}','{}');
INSERT INTO "spanward_events" VALUES(12,'refusal',1.79867999043206977841e+09,'action',1,'failed','{"failure": "genuine", "rule": "builtins.PermissionError", "ended_by": "68968cde1213a77-894c3fa00177", "step": "started"}','{"error": "PermissionError"}');
INSERT INTO "spanward_events" VALUES(13,'committing',1798679990.51565,'run',0,'open','{"trace_id": "9f59c9f06ad857df02565aa05ea70fb4", "span_id": "ae30143b900e9ede", "agent": "unknown_service:python", "version": ""}','{"goal": "committing", "failure": null}');
INSERT INTO "spanward_events" VALUES(14,'committing',1.79867999051596522326e+09,'action',1,'planned','{"tool": "transaction:SimpleNamespace", "key": "8ba02259-af85-4866-b923-233d81f0273e", "branch": 0, "declared": {"effect": "write", "idempotent": "nature", "reversibility": "reversible", "timing": "transaction"}}','{"arguments": {}}');
INSERT INTO "spanward_events" VALUES(15,'committing',1.79867999051612138753e+09,'action',1,'started','{"begun_by": "3eba351fb298af14-fd2c8238a527"}','{}');
INSERT INTO "spanward_events" VALUES(16,'committing',1.79867999052129650108e+09,'action',1,'held','{"ended_by": "3eba351fb298af14-fd2c8238a527", "step": "started"}','{"result": null}');
INSERT INTO "spanward_events" VALUES(17,'committing',1.79867999052388453486e+09,'action',2,'planned','{"tool": "hold", "key": "227eccc7-15bc-4d22-8230-60115d7da0c0", "branch": 0, "declared": {"effect": "write", "idempotent": "no", "reversibility": "reversible", "timing": "two_phase"}}','{"arguments": {"thing": "money"}}');
INSERT INTO "spanward_events" VALUES(18,'committing',1.79867999052401518825e+09,'action',2,'started','{"begun_by": "3eba351fb298af14-fd2c8238a527"}','{}');
INSERT INTO "spanward_events" VALUES(19,'committing',1.79867999052518892288e+09,'action',2,'held','{"ended_by": "3eba351fb298af14-fd2c8238a527", "step": "started"}','{"result": null}');
INSERT INTO "spanward_events" VALUES(20,'committing',1.79867999052794075016e+09,'action',3,'planned','{"tool": "send", "key": "26a52e4b-8ea0-4aaa-a31c-f9c27fb99562", "branch": 0, "declared": {"effect": "write", "idempotent": "no", "reversibility": "irreversible", "timing": "deferred"}}','{"arguments": {"thing": "mail"}}');
INSERT INTO "spanward_events" VALUES(21,'committing',1.79867999052797102933e+09,'action',3,'waiting','{}','{}');
INSERT INTO "spanward_events" VALUES(22,'committing',1.79867999052889800072e+09,'run',0,'committing','{}','{}');
INSERT INTO "spanward_events" VALUES(23,'committing',1.7986799905290544033e+09,'action',1,'capturing','{"begun_by": "3eba351fb298af14-fd2c8238a527"}','{}');
INSERT INTO "spanward_events" VALUES(24,'joined',1.79867999061209368708e+09,'run',0,'open','{"trace_id": "1e632dd2139f3e3e1a6b727710cf5f73", "span_id": "a6f56f0ba29ab439", "agent": "unknown_service:python", "version": ""}','{"goal": "joined", "failure": null}');
INSERT INTO "spanward_events" VALUES(25,'joined',1.79867999061241340633e+09,'action',1,'planned','{"tool": "transaction:SimpleNamespace", "key": "0a8ff0f8-b2b5-4d07-ac38-c7f1daa09c33", "branch": 0, "declared": {"effect": "write", "idempotent": "nature", "reversibility": "reversible", "timing": "transaction"}}','{"arguments": {}}');
INSERT INTO "spanward_events" VALUES(26,'joined',1.79867999061257219321e+09,'action',1,'started','{"begun_by": "d72b2516ec6b884-b226d12cae55"}','{}');
INSERT INTO "spanward_events" VALUES(27,'joined',1.79867999061872673033e+09,'action',1,'held','{"ended_by": "d72b2516ec6b884-b226d12cae55", "step": "started"}','{"result": null}');
INSERT INTO "spanward_events" VALUES(28,'joined',1.79867999062138414381e+09,'action',2,'planned','{"tool": "hold", "key": "d041c630-bd59-4e94-8e9d-6c8eb2d7c086", "branch": 0, "declared": {"effect": "write", "idempotent": "no", "reversibility": "reversible", "timing": "two_phase"}}','{"arguments": {"thing": "money"}}');
INSERT INTO "spanward_events" VALUES(29,'joined',1798679990.62151,'action',2,'started','{"begun_by": "d72b2516ec6b884-b226d12cae55"}','{}');
INSERT INTO "spanward_events" VALUES(30,'joined',1.79867999062300848965e+09,'action',2,'held','{"ended_by": "d72b2516ec6b884-b226d12cae55", "step": "started"}','{"result": null}');
INSERT INTO "spanward_events" VALUES(31,'joined',1.79867999062430310251e+09,'action',3,'planned','{"tool": "send", "key": "3d26ec4c-9089-49b4-bcc4-b5b5d3191894", "branch": 0, "declared": {"effect": "write", "idempotent": "no", "reversibility": "irreversible", "timing": "deferred"}}','{"arguments": {"thing": "mail"}}');
INSERT INTO "spanward_events" VALUES(32,'joined',1.79867999062433767316e+09,'action',3,'waiting','{}','{}');
INSERT INTO "spanward_events" VALUES(33,'joined',1.79867999062540483471e+09,'run',0,'paused','{}','{}');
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
INSERT INTO "spanward_runs" VALUES('value-error','80ee8d15fb10f412dd808b6b08a3407a','unknown_service:python','open',1.79867999013224101069e+09,'2b85ca60bb467d67-b5505a8b5d67',1700000030.0,0,NULL);
INSERT INTO "spanward_runs" VALUES('pause','d298fee35d726c2b814f1b16784d9707','unknown_service:python','open',1.79867999033620834352e+09,'126368114a2b6f85-d8150ad6d2e1',1700000030.0,0,NULL);
INSERT INTO "spanward_runs" VALUES('refusal','ec9cd13e3827890f82672629814079a6','unknown_service:python','open',1.79867999042712116246e+09,'68968cde1213a77-894c3fa00177',1700000030.0,0,NULL);
INSERT INTO "spanward_runs" VALUES('committing','9f59c9f06ad857df02565aa05ea70fb4','unknown_service:python','committing',1798679990.51565,'3eba351fb298af14-fd2c8238a527',1700000030.0,0,NULL);
INSERT INTO "spanward_runs" VALUES('joined','1e632dd2139f3e3e1a6b727710cf5f73','unknown_service:python','paused',1.79867999061209368708e+09,NULL,NULL,0,NULL);
CREATE INDEX ix_spanward_runs_holder ON spanward_runs (holder);
CREATE INDEX ix_spanward_runs_lease_until ON spanward_runs (lease_until);
CREATE INDEX ix_spanward_runs_trace_id ON spanward_runs (trace_id);
CREATE INDEX ix_spanward_runs_expires_at ON spanward_runs (expires_at);
CREATE INDEX ix_spanward_runs_status ON spanward_runs (status);
CREATE INDEX ix_spanward_events_run_id ON spanward_events (run_id);
COMMIT;
