CREATE TABLE _outpost_tables (
    name TEXT NOT NULL,
    format INTEGER NOT NULL,
    token TEXT NOT NULL,
    PRIMARY KEY (name)
);
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_tables', 1, '26078560555041828a364a64045c791c');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_runs', 1, '3f9ec7aad7294127900e257d27b7036f');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_marks', 1, '56d49f69ca274dbfa042cebb5d555222');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_outbox', 1, '25a2e21ae22049c29ca8ffb70141ee3e');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_lines', 1, 'b64caa73f55241e2a32884f22f8f0e02');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_audit', 1, '0789c934d29a45d4aa6010acad91e327');
CREATE TABLE _outpost_runs (
    schedule TEXT NOT NULL,
    run_id TEXT NOT NULL,
    turn BIGINT NOT NULL,
    state TEXT NOT NULL,
    updated_at DOUBLE NOT NULL,
    PRIMARY KEY (schedule, run_id)
);
CREATE INDEX ix__outpost_runs_updated_at ON _outpost_runs (updated_at);
INSERT INTO _outpost_runs (schedule, run_id, turn, state, updated_at) VALUES ('test.warn', 'first', 2, '{"now":"2026-06-15T10:00:00+00:00","floor":0,"turn":2,"tag":"7","after":1,"finished":true,"succeeded":1,"failed":0,"skipped":0,"errors":[],"warnings":[]}', 1799143476.8361514);
INSERT INTO _outpost_runs (schedule, run_id, turn, state, updated_at) VALUES ('test.digest', 'half', 1, '{"now":"2026-06-15T10:00:00+00:00","floor":1,"turn":1,"tag":"","after":1,"finished":false,"succeeded":1,"failed":0,"skipped":0,"errors":[],"warnings":[]}', 1799143476.8589771);
CREATE TABLE _outpost_marks (
    schedule TEXT NOT NULL,
    tag TEXT NOT NULL,
    record_id TEXT NOT NULL,
    state TEXT NOT NULL,
    covers_day BIGINT NOT NULL,
    covers_instant BIGINT NOT NULL,
    failures INTEGER NOT NULL,
    retry_at DOUBLE NOT NULL,
    PRIMARY KEY (schedule, tag, record_id)
)
 WITHOUT ROWID;
INSERT INTO _outpost_marks (schedule, tag, record_id, state, covers_day, covers_instant, failures, retry_at) VALUES ('test.warn', '7', '1', 'fired', 20626, 1782122400000000, 0, 1781517900.0);
CREATE TABLE _outpost_outbox (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    schedule TEXT NOT NULL,
    kind TEXT NOT NULL,
    channel TEXT NOT NULL,
    address TEXT,
    subject TEXT NOT NULL,
    body TEXT NOT NULL,
    domain TEXT NOT NULL,
    attempts INTEGER DEFAULT '0' NOT NULL,
    due_at DOUBLE DEFAULT '0' NOT NULL,
    holder TEXT,
    error TEXT
);
INSERT INTO _outpost_outbox (schedule, kind, channel, address, subject, body, domain, attempts, due_at, holder, error) VALUES ('test.warn', 'message', 'sms', '+15550001', 'Soon: a', '', 'test', 1, 1799143506.8418887, NULL, 'the service refused the message');
CREATE TABLE _outpost_lines (
    id INTEGER NOT NULL,
    schedule TEXT NOT NULL,
    run_id TEXT NOT NULL,
    message TEXT NOT NULL,
    sections TEXT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX _outpost_lines_order ON _outpost_lines (schedule, run_id, message, id);
INSERT INTO _outpost_lines (schedule, run_id, message, sections) VALUES ('test.digest', 'half', '["schedules.digest","desk",null]', '[["","a",""],[""]]');
CREATE TABLE _audit (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    resource TEXT NOT NULL,
    record_id TEXT,
    event TEXT NOT NULL,
    changes TEXT,
    actor_id TEXT,
    actor_name TEXT,
    created_at DATETIME,
    domain TEXT
);
CREATE INDEX _audit_record ON _audit (record_id);
INSERT INTO _audit (resource, record_id, event, changes, actor_id, actor_name, created_at, domain) VALUES ('Loan', '1', 'notified', '{"channels":["sms"],"tag":"7"}', 'system', 'warn', '2026-06-15 10:00:00.000000', 'test');
INSERT INTO _audit (resource, record_id, event, changes, actor_id, actor_name, created_at, domain) VALUES ('Loan', '1', 'notified', '{"channels":["desk"]}', 'system', 'digest', '2026-06-15 10:00:00.000000', 'test');
