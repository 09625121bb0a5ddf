CREATE TABLE _outpost_tables (
    name TEXT COLLATE "C" NOT NULL,
    format INTEGER NOT NULL,
    token TEXT NOT NULL,
    PRIMARY KEY (name)
);
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_tables', '1', 'e3ef3bc9c66b416791d13302004d7fb0');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_runs', '1', '7dd9251b12ce4788956d0cc1a1a6b271');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_marks', '1', 'c4339569a4da44328a3f9125b50fec46');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_outbox', '1', '22708465139e44f49b370055dee6e108');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_outpost_lines', '1', 'acc208382fd248c882123de6a551152b');
INSERT INTO _outpost_tables (name, format, token) VALUES ('_audit', '1', '7e10f1b4ff0c4e61baa32b856c6b07e8');
CREATE TABLE _outpost_runs (
    schedule TEXT COLLATE "C" NOT NULL,
    run_id TEXT COLLATE "C" NOT NULL,
    turn BIGINT NOT NULL,
    state TEXT NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (schedule, run_id)
);
CREATE INDEX ix__outpost_runs_updated_at ON _outpost_runs (updated_at);
INSERT INTO _outpost_runs (schedule, run_id, turn, state, updated_at) VALUES ('test.warn', 'first', '2', '{"now":"2026-06-15T10:00:00+00:00","floor":0,"turn":2,"tag":"7","after":1,"finished":true,"succeeded":1,"failed":0,"skipped":0,"errors":[],"warnings":[]}', '1799143476.9228988');
INSERT INTO _outpost_runs (schedule, run_id, turn, state, updated_at) VALUES ('test.digest', 'half', '1', '{"now":"2026-06-15T10:00:00+00:00","floor":1,"turn":1,"tag":"","after":1,"finished":false,"succeeded":1,"failed":0,"skipped":0,"errors":[],"warnings":[]}', '1799143477.001754');
CREATE TABLE _outpost_marks (
    schedule TEXT COLLATE "C" NOT NULL,
    tag TEXT COLLATE "C" NOT NULL,
    record_id TEXT COLLATE "C" NOT NULL,
    state TEXT NOT NULL,
    covers_day DATE NOT NULL,
    covers_instant TIMESTAMP WITH TIME ZONE NOT NULL,
    failures INTEGER NOT NULL,
    retry_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (schedule, tag, record_id)
);
INSERT INTO _outpost_marks (schedule, tag, record_id, state, covers_day, covers_instant, failures, retry_at) VALUES ('test.warn', '7', '1', 'fired', '2026-06-22', '2026-06-22 10:00:00+00', '0', '1781517900');
CREATE TABLE _outpost_outbox (
    id BIGSERIAL NOT NULL,
    schedule TEXT COLLATE "C" NOT NULL,
    kind TEXT NOT NULL,
    channel TEXT NOT NULL,
    address TEXT,
    subject TEXT NOT NULL,
    body TEXT NOT NULL,
    domain TEXT COLLATE "C" NOT NULL,
    attempts INTEGER DEFAULT '0' NOT NULL,
    due_at DOUBLE PRECISION DEFAULT '0' NOT NULL,
    holder TEXT,
    error TEXT,
    PRIMARY KEY (id)
);
INSERT INTO _outpost_outbox (schedule, kind, channel, address, subject, body, domain, attempts, due_at, holder, error) VALUES ('test.warn', 'message', 'sms', '+15550001', 'Soon: a', '', 'test', '1', '1799143506.929525', NULL, 'the service refused the message');
CREATE TABLE _outpost_lines (
    id BIGSERIAL NOT NULL,
    schedule TEXT COLLATE "C" NOT NULL,
    run_id TEXT COLLATE "C" NOT NULL,
    message TEXT COLLATE "C" NOT NULL,
    sections TEXT NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX _outpost_lines_order ON _outpost_lines (schedule, run_id, message, id);
INSERT INTO _outpost_lines (schedule, run_id, message, sections) VALUES ('test.digest', 'half', '["schedules.digest","desk",null]', '[["","a",""],[""]]');
CREATE TABLE _audit (
    id BIGSERIAL NOT NULL,
    resource TEXT COLLATE "C" NOT NULL,
    record_id TEXT COLLATE "C",
    event TEXT NOT NULL,
    changes JSON,
    actor_id TEXT,
    actor_name TEXT,
    created_at TIMESTAMP WITH TIME ZONE,
    domain TEXT,
    PRIMARY KEY (id)
);
CREATE INDEX _audit_record ON _audit (record_id);
INSERT INTO _audit (resource, record_id, event, changes, actor_id, actor_name, created_at, domain) VALUES ('Loan', '1', 'notified', '{"channels":["sms"],"tag":"7"}', 'system', 'warn', '2026-06-15 10:00:00+00', 'test');
INSERT INTO _audit (resource, record_id, event, changes, actor_id, actor_name, created_at, domain) VALUES ('Loan', '1', 'notified', '{"channels":["desk"]}', 'system', 'digest', '2026-06-15 10:00:00+00', 'test');
