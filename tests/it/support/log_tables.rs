//! All of the tests' and benchmarks' SQL on the server's own tables. Elsewhere they read only the views.
//!
//! The methods run their SQL. The functions in [`sql`] only give it, for tests that go through a list of edits.

use std::time::Duration;

use annals::internal::Connection;

use super::{TestDatabase, until};

/// The statement with which a writer takes the append lock.
pub const TAKE_TURN: &str = "LOCK annals.turn";
/// Holds up every read of a resource.
pub const LOCK_OBJECTS: &str = "LOCK annals.objects";

/// Statements for [`TestDatabase::tamper`] and [`TestDatabase::execute`].
pub mod sql {
    /// Changes the log's rows that meet a condition.
    pub fn update(assignments: &str, condition: &str) -> String {
        format!("UPDATE annals.log SET {assignments} WHERE {condition}")
    }

    /// Deletes the log's rows that meet a condition.
    pub fn delete(condition: &str) -> String {
        format!("DELETE FROM annals.log WHERE {condition}")
    }

    /// Sets the floor, and deletes nothing.
    pub fn set_floor(floor: u64) -> String {
        format!("UPDATE annals.meta SET floor = {floor}")
    }

    /// Copies the log's rows to a new table.
    pub fn copy_to(table: &str) -> String {
        format!("CREATE TABLE {table} AS TABLE annals.log")
    }

    /// Inserts the rows that [`copy_to`] copied.
    pub fn copy_from(table: &str) -> String {
        format!("INSERT INTO annals.log TABLE {table}")
    }

    /// Moves the batch at one position to another, with a new hash, as if the log had long been running.
    pub fn move_batch(from: u64, to: u64) -> String {
        update(&format!("position = {to}, hash = sha256(hash)"), &format!("position = {from}"))
    }

    /// Each way to edit a log that has reached position 100,002, in its second partition.
    pub fn edits() -> [&'static str; 7] {
        [
            "UPDATE annals.log SET key = 'x'",
            "UPDATE annals.events SET key = 'x'",
            "UPDATE annals.log_100001 SET key = 'x'",
            "DELETE FROM annals.log WHERE position = 100002",
            "TRUNCATE annals.log",
            "TRUNCATE annals.log_1",
            "TRUNCATE annals.log_100001",
        ]
    }

    /// Has Postgres drop each new receipt in silence.
    pub fn lose_receipts() -> String {
        before_insert("receipts", "RETURN NULL")
    }

    /// Has Postgres drop each new object in silence.
    pub fn lose_objects() -> String {
        before_insert("objects", "RETURN NULL")
    }

    /// Has Postgres replace some text in each new payload.
    pub fn alter_payloads(from: &str, to: &str) -> String {
        before_insert("log", &format!("NEW.payload := replace(NEW.payload, '{from}', '{to}'); RETURN NEW"))
    }

    fn before_insert(table: &str, body: &str) -> String {
        format!(
            "CREATE FUNCTION sabotage() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
             CREATE TRIGGER sabotage BEFORE INSERT ON annals.{table} FOR EACH ROW EXECUTE FUNCTION sabotage()"
        )
    }
}

/// A batch's place in the log, and its hash.
#[derive(PartialEq)]
struct Cursor {
    position: u64,
    hash: Vec<u8>,
}

async fn cursors(connection: &Connection, sql: &str) -> Vec<Cursor> {
    let rows = connection.query(sql, &[]).await.unwrap();
    rows.iter().map(|row| Cursor { position: row.get::<_, i64>(0).cast_unsigned(), hash: row.get(1) }).collect()
}

/// The statement that moves the projections to the newest batch, unread. Nothing else writes their cursors.
const SKIP_PROJECTIONS: &str = "UPDATE annals.projections
    SET (position, hash) = (SELECT position, hash FROM annals.log ORDER BY position DESC LIMIT 1)";

/// Waits until the views have reached a position, and looks at this interval. It has no deadline, for benchmarks.
#[allow(dead_code, reason = "only the benchmarks use it")]
pub async fn until_projected_to(connection: &Connection, position: u64, interval: Duration) {
    // Every release has this row, with the slowest cursor, so the benchmarks can run any of them.
    let slowest = "SELECT position, hash FROM annals.projection";
    while !cursors(connection, slowest).await.iter().any(|cursor| cursor.position >= position) {
        tokio::time::sleep(interval).await;
    }
}

/// For how many seconds the oldest batch that some projection has yet to apply has been in the log.
#[allow(dead_code, reason = "only the benchmarks use it")]
pub async fn projections_lag(connection: &Connection) -> f64 {
    let sql = "SELECT extract(epoch FROM clock_timestamp() - recorded_at)::float8 FROM annals.log
               WHERE position = (SELECT min(position) FROM annals.projections) + 1 AND ord = 0";
    connection.query_typed_opt(sql, &[]).await.unwrap().map_or(0.0, |row| row.get(0))
}

/// How many there are.
pub struct Packs {
    pub full: u64,
    pub events_in_full: u64,
    /// How many packs these are in depends on where the rounds have ended.
    pub events_in_open: u64,
}

/// The projections.
impl TestDatabase {
    /// Waits until the views have reached the newest batch.
    pub async fn until_projected(&self) {
        until("the views have caught up", async || {
            let connection = self.connect().await;
            let newest = "SELECT position, hash FROM annals.log ORDER BY position DESC LIMIT 1";
            let head = cursors(&connection, newest).await.pop();
            let all = cursors(&connection, "SELECT position, hash FROM annals.projections").await;
            !all.is_empty() && all.iter().all(|cursor| Some(cursor) == head.as_ref())
        })
        .await;
    }

    /// Stores the cursor of a rebuild that has read nothing, whatever the floor is.
    pub async fn begin_rebuild_at_the_start(&self, projection: &str) {
        self.execute(&format!(
            "INSERT INTO annals.projections (name, rebuilding, version, start, position, hash)
             SELECT name, true, version, 0, 0, decode(repeat('00', 32), 'hex') FROM annals.projections
             WHERE name = '{projection}'"
        ))
        .await;
    }

    pub async fn refuse_jobs_of_priority_zero(&self) {
        self.execute("CREATE INDEX divides ON annals.projected_jobs ((1 / priority))").await;
    }

    pub async fn accept_jobs_of_priority_zero(&self) {
        self.execute("DROP INDEX annals.divides").await;
    }

    /// Has Postgres refuse each new row of a projection's table, and of a rebuild's copy of it.
    pub async fn break_projected(&self, table: &str) {
        self.execute(&format!(
            "CREATE FUNCTION out_of_order() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'out of order'; END $$;
             ALTER TABLE annals.projected_{table} ADD CONSTRAINT broken CHECK (out_of_order()) NOT VALID"
        ))
        .await;
    }

    pub async fn mend_projected(&self, table: &str) {
        self.execute(&format!("ALTER TABLE annals.projected_{table} DROP CONSTRAINT broken")).await;
    }

    /// Keeps all writers from a projection's table, until the connection is dropped.
    pub async fn lock_projected(&self, table: &str) -> Connection {
        let connection = self.connect().await;
        connection.batch_execute(&format!("BEGIN; LOCK annals.projected_{table} IN SHARE MODE")).await.unwrap();
        connection
    }

    pub async fn empty_projected(&self, table: &str) {
        self.execute(&format!("DELETE FROM annals.projected_{table}")).await;
    }

    /// Makes a projection's tables those of an earlier version.
    pub async fn age_projection(&self, name: &str) {
        self.execute(&format!("UPDATE annals.projections SET version = version - 1 WHERE name = '{name}'")).await;
    }

    pub async fn packs(&self) -> Packs {
        let number = async |what| self.number(&format!("SELECT {what} FROM annals.projected_packs")).await;
        Packs {
            full: number("count(*) FILTER (WHERE is_full)").await,
            events_in_full: number("coalesce(sum(event_count) FILTER (WHERE is_full), 0)").await,
            events_in_open: number("coalesce(sum(event_count) FILTER (WHERE NOT is_full), 0)").await,
        }
    }

    /// How many tables the declared Views have.
    pub async fn declared_tables(&self) -> u64 {
        self.number("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'declared%'").await
    }

    /// Every row of every projection, one a line, sorted. Packs are left out, since the rounds decide what each holds.
    pub async fn projected_rows(&self) -> String {
        let tables =
            "SELECT tablename FROM pg_tables WHERE tablename LIKE 'projected%' AND tablename <> 'projected_packs'";
        let tables = self.query(tables).await;
        let rows = tables.lines().map(|table| format!("SELECT '{table} ' || it::text FROM annals.{table} it"));
        self.query(&format!("{} ORDER BY 1", Vec::from_iter(rows).join(" UNION ALL "))).await
    }
}

/// Reading the log.
impl TestDatabase {
    async fn number(&self, sql: &str) -> u64 {
        self.query(sql).await.parse().unwrap()
    }

    /// The rows of the log, with those below the floor that are yet to be deleted.
    pub async fn log_rows(&self) -> u64 {
        self.number("SELECT count(*) FROM annals.log").await
    }

    pub async fn log_rows_of(&self, source: &str) -> u64 {
        self.number(&format!("SELECT count(*) FROM annals.log WHERE source = '{source}'")).await
    }

    pub async fn has_rows_below_floor(&self) -> bool {
        self.query("SELECT min(position) <= (SELECT floor FROM annals.meta) FROM annals.log").await == "t"
    }

    /// The key of each row, one a line, in order.
    pub async fn log_keys(&self) -> String {
        self.query("SELECT key FROM annals.log ORDER BY position").await
    }

    pub async fn floor(&self) -> u64 {
        self.number("SELECT floor FROM annals.meta").await
    }

    /// The events of a topic that have outlived the floor.
    pub async fn kept_rows_of(&self, topic: &str) -> u64 {
        self.number(&format!("SELECT count(*) FROM annals.kept WHERE topic = '{topic}'")).await
    }

    /// What a source's follower remembers beside the log, as a line of JSON for each epoch.
    pub async fn bearings(&self, source: &str) -> String {
        self.query(&format!("SELECT bearings FROM annals.epochs WHERE source = '{source}'")).await
    }

    pub async fn set_bearings(&self, source: &str, json: &str) {
        self.query(&format!("UPDATE annals.epochs SET bearings = '{json}' WHERE source = '{source}'")).await;
    }

    pub async fn has_noted_root_key(&self, source: &str, epoch: u32) -> bool {
        let sql = "SELECT bearings::json #>> '{root_keys,0}' IS NOT NULL FROM annals.epochs";
        self.query(&format!("{sql} WHERE source = '{source}' AND epoch = {epoch}")).await == "t"
    }

    /// The log's id and the numbers of its rows, sources and objects, which any restore changes.
    pub async fn summary(&self) -> String {
        let sql = "SELECT (SELECT count(*) FROM annals.log), (SELECT count(*) FROM annals.sources),
                          (SELECT count(*) FROM annals.objects), log_id FROM annals.meta";
        self.query(sql).await
    }
}

/// The objects.
impl TestDatabase {
    /// Every column of every object, with the private one both in hex and as text.
    pub async fn dump_objects(&self) -> String {
        self.query("SELECT *, encode(private, 'escape') FROM annals.objects ORDER BY kind, namespace, name").await
    }

    /// Each object as `name=value`, with spaces between.
    pub async fn object_values(&self) -> String {
        self.query("SELECT string_agg(name || '=' || value, ' ' ORDER BY name) FROM annals.objects").await
    }

    #[allow(dead_code, reason = "only the benchmarks use it")]
    pub async fn object_value(&self, name: &str) -> String {
        self.query(&format!("SELECT value FROM annals.objects WHERE name = '{name}'")).await
    }

    pub async fn objects_of(&self, kind: &str) -> u64 {
        self.number(&format!("SELECT count(*) FROM annals.objects WHERE kind = '{kind}'")).await
    }

    /// Replaces some text in every object, without an event.
    pub async fn replace_in_objects(&self, from: &str, to: &str) {
        self.execute(&format!("UPDATE annals.objects SET value = replace(value, '{from}', '{to}')")).await;
    }

    /// Deletes the objects of a kind, without an event.
    pub async fn delete_objects_of(&self, kind: &str) {
        self.execute(&format!("DELETE FROM annals.objects WHERE kind = '{kind}'")).await;
    }
}

/// The partitions, each of which is known by its first position.
impl TestDatabase {
    /// Each partition that has rows as `name|rows`, one a line, in order.
    pub async fn rows_by_partition(&self) -> String {
        let sql = "SELECT relname, count(*) FROM annals.log JOIN pg_class c ON c.oid = log.tableoid
                   GROUP BY 1 ORDER BY min(position)";
        self.query(sql).await
    }

    pub async fn has_partition(&self, first: u64) -> bool {
        self.query(&format!("SELECT to_regclass('annals.log_{first}') IS NOT NULL")).await == "t"
    }

    /// The number of indexes that a partition inherits.
    pub async fn log_indexes(&self) -> u64 {
        self.indexes("log").await
    }

    pub async fn partition_indexes(&self, first: u64) -> u64 {
        self.indexes(&format!("log_{first}")).await
    }

    async fn indexes(&self, table: &str) -> u64 {
        let sql = "SELECT count(*) FROM pg_indexes WHERE indexname !~ 'position_time'";
        self.number(&format!("{sql} AND tablename = '{table}'")).await
    }

    pub async fn partition_bytes(&self, first: u64) -> u64 {
        self.number(&format!("SELECT pg_total_relation_size('annals.log_{first}')")).await
    }

    /// The size of a partition's values that Postgres has moved out of line.
    pub async fn out_of_line_bytes(&self, first: u64) -> u64 {
        let sql = "SELECT pg_relation_size(reltoastrelid) FROM pg_class";
        self.number(&format!("{sql} WHERE oid = 'annals.log_{first}'::regclass")).await
    }

    pub async fn vacuums(&self, first: u64) -> u64 {
        self.number(&format!("SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = 'log_{first}'")).await
    }

    pub async fn detaching_partitions(&self) -> u64 {
        self.number("SELECT count(*) FROM pg_inherits WHERE inhdetachpending").await
    }

    /// The size of all partitions, with their indexes.
    #[allow(dead_code, reason = "only the benchmarks use it")]
    pub async fn log_bytes(&self) -> u64 {
        self.table_bytes("^log_").await
    }

    /// The size of all tables, with their indexes.
    #[allow(dead_code, reason = "only the benchmarks use it")]
    pub async fn all_bytes(&self) -> u64 {
        self.table_bytes("").await
    }

    pub async fn pack_bytes(&self) -> u64 {
        self.table_bytes("^packs_").await
    }

    /// Each table's size with its indexes, the largest first.
    #[allow(dead_code, reason = "only the benchmarks use it")]
    pub async fn bytes_by_table(&self) -> Vec<(String, u64)> {
        let sql = "SELECT relname, pg_total_relation_size(oid) FROM pg_class
                   WHERE relnamespace = 'annals'::regnamespace AND relkind = 'r' ORDER BY 2 DESC";
        let row =
            |line: &str| line.split_once('|').map(|(name, bytes)| (name.to_owned(), bytes.parse().unwrap())).unwrap();
        self.query(sql).await.lines().map(row).collect()
    }

    async fn table_bytes(&self, pattern: &str) -> u64 {
        let sql = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class
                   WHERE relnamespace = 'annals'::regnamespace AND relkind = 'r'";
        self.number(&format!("{sql} AND relname ~ '{pattern}'")).await
    }
}

/// Changes behind the server's back.
impl TestDatabase {
    /// Edits the log as its owner can, past the triggers.
    pub async fn tamper(&self, sql: &str) {
        let triggers = |how| format!("ALTER TABLE annals.log {how} TRIGGER USER");
        self.execute(&format!("{}; {sql}; {}", triggers("DISABLE"), triggers("ENABLE"))).await;
    }

    /// Raises the floor and deletes what is below it, without the events of a real prune.
    pub async fn prune(&self, floor: u64) {
        self.execute(&format!(
            "UPDATE annals.meta SET floor = {floor};
             UPDATE annals.epochs e SET pruned_index = greatest(pruned_index,
                 (SELECT max(index) FROM annals.log WHERE source = e.source AND epoch = e.epoch AND position <= {floor}));
             DELETE FROM annals.log WHERE position <= {floor}"
        ))
        .await;
    }

    /// Fills an empty log with 200,000 batches, which the projections skip. The events' `key` and the number of
    /// `events` of a batch are expressions of its position `n`.
    pub async fn fill(&self, key: &str, events: &str) {
        self.execute(&format!(
            "CREATE TABLE annals.log_100001 PARTITION OF annals.log FOR VALUES FROM (100001) TO (1000001);
             INSERT INTO annals.log (position, index, time, recorded_at, ord, epoch, system, source, topic, type, key,
                                     namespace, actor, prev_hash, hash, payload)
             SELECT n, n, now(), now(), ord, 1, false, 'local', 'T', '', {key}, '', '',
                    decode(lpad(to_hex(n - 1), 64, '0'), 'hex'), decode(lpad(to_hex(n), 64, '0'), 'hex'), 'null'
             FROM generate_series(1, 200000) n, generate_series(0, ({events}) - 1) ord;
             {SKIP_PROJECTIONS};
             ANALYZE annals.log"
        ))
        .await;
    }

    pub async fn delete_checkpoints(&self) {
        self.execute("DELETE FROM annals.checkpoints").await;
    }

    /// Notes a migration as applied.
    pub async fn add_migration(&self, version: u32) {
        self.execute(&format!("INSERT INTO annals.migrations VALUES ({version}, 'future', now(), true, '', 0)")).await;
    }

    pub async fn refuse_events_with_key(&self, key: &str) {
        self.execute(&format!("ALTER TABLE annals.log ADD CONSTRAINT refusal CHECK (key <> '{key}') NOT VALID")).await;
    }

    pub async fn accept_all_events(&self) {
        self.execute("ALTER TABLE annals.log DROP CONSTRAINT refusal").await;
    }

    /// Such events are stored with a payload that is no JSON.
    pub async fn damage_events_with_key(&self, key: &str) {
        self.execute(&format!(
            "CREATE FUNCTION damage() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.payload = ''{{''; RETURN NEW; END';
             CREATE TRIGGER damage BEFORE INSERT ON annals.log
                 FOR EACH ROW WHEN (NEW.key = '{key}') EXECUTE FUNCTION damage()"
        ))
        .await;
    }

    /// Without its floor, the log can be written but not read.
    pub async fn rename_floor(&self, from: &str, to: &str) {
        self.execute(&format!("ALTER TABLE annals.meta RENAME {from} TO {to}")).await;
    }

    /// Frees the lease, with a term of a type that no server expects.
    pub async fn make_the_election_panic(&self) {
        self.execute("ALTER TABLE annals.lease ALTER term TYPE numeric; UPDATE annals.lease SET term = term + 1, expires_at = '-infinity'")
            .await;
    }

    /// Ends the leader's term, and fails its renewals, so that it goes on as one does that has just thawed.
    pub async fn depose_unnoticed(&self) {
        self.execute(
            "UPDATE annals.lease SET term = term + 1;
             CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''refused''; END';
             CREATE TRIGGER refuse BEFORE UPDATE ON annals.lease EXECUTE FUNCTION refuse();
             CREATE TABLE public.attempts ();
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN INSERT INTO public.attempts DEFAULT VALUES; RETURN NULL; END';
             CREATE TRIGGER note AFTER UPDATE ON annals.epochs EXECUTE FUNCTION note()",
        )
        .await;
    }

    /// Since [`depose_unnoticed`](Self::depose_unnoticed), even if it changed no row.
    pub async fn has_tried_to_change_epochs(&self) -> bool {
        self.query("SELECT EXISTS (SELECT FROM public.attempts)").await == "t"
    }

    pub async fn heartbeats_due(&self) -> String {
        self.query("SELECT max(due_at) FROM annals.heartbeats").await
    }

    pub async fn refuse_objects_with_value(&self, value: &str) {
        self.execute(&format!("ALTER TABLE annals.objects ADD CHECK (value <> '{value}')")).await;
    }

    /// Adds an index as a user might, which refuses a payload if this field is not an integer.
    pub async fn index_integer_field(&self, field: &str) {
        self.execute(&format!("CREATE INDEX ON annals.log (((payload::jsonb ->> '{field}')::int))")).await;
    }

    /// Has each commit of an event with this key pause between taking its position and showing it.
    pub async fn delay_events_with_key(&self, key: &str) {
        self.execute(&format!(
            "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.02); RETURN NULL; END';
             CREATE TRIGGER dawdle AFTER INSERT ON annals.log FOR EACH ROW WHEN (NEW.key = '{key}') EXECUTE FUNCTION dawdle()"
        ))
        .await;
    }
}

/// Locks, and the sessions that wait for them. A lock is held until its connection commits or is dropped.
impl TestDatabase {
    async fn hold(&self, sql: &str) -> Connection {
        let connection = self.connect().await;
        connection.batch_execute(sql).await.unwrap();
        connection
    }

    /// Takes the append lock.
    pub async fn hold_turn(&self) -> Connection {
        self.hold(&format!("BEGIN; {TAKE_TURN}")).await
    }

    /// Waits until this many sessions are waiting for the append lock.
    pub async fn until_waiting_for_turn(&self, count: usize) {
        let sql = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                   WHERE relation = 'annals.turn'::regclass AND NOT granted AND datname = current_database()";
        until("writers wait for the lock", async || self.query(sql).await == count.to_string()).await;
    }

    /// The sessions that hold the append lock while their commits wait for a synchronous standby.
    pub async fn writers_waiting_for_standby(&self) -> u64 {
        let sql = "SELECT count(*) FROM pg_stat_activity JOIN pg_locks USING (pid)
                   WHERE wait_event = 'SyncRep' AND relation = 'annals.turn'::regclass";
        self.number(sql).await
    }

    /// Keeps every server from leading, and so from projecting, for as long as the connection is kept.
    #[allow(dead_code, reason = "only the benchmarks use it")]
    pub async fn hold_lease(&self) -> Connection {
        self.hold(
            "UPDATE annals.lease SET term = term + 1, expires_at = now() + '1 day', backend_pid = pg_backend_pid()",
        )
        .await
    }

    /// Opens a snapshot that has read the log and its floor, as a long analysis does.
    pub async fn hold_snapshot(&self) -> Connection {
        self.hold("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM annals.events, annals.meta").await
    }

    /// Blocks the last step of a restore, which writes the log's id.
    pub async fn hold_log_id(&self) -> Connection {
        self.hold("BEGIN; SELECT FROM annals.meta FOR UPDATE").await
    }

    pub async fn blocked_writes_of_log_id(&self) -> u64 {
        self.blocked("query LIKE 'UPDATE annals.meta%SET log_id%'").await
    }

    /// Blocks every read of the checkpoints.
    pub async fn hold_checkpoints(&self) -> Connection {
        self.hold("BEGIN; LOCK annals.checkpoints").await
    }

    pub async fn blocked_reads_of_checkpoints(&self) -> u64 {
        self.blocked("query ~ '^SELECT checkpoint'").await
    }

    /// The sessions that wait for any lock.
    pub async fn blocked_sessions(&self) -> u64 {
        self.blocked("true").await
    }

    async fn blocked(&self, condition: &str) -> u64 {
        let sql =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        self.number(&format!("{sql} AND {condition}")).await
    }
}
