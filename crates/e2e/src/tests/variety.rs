//! What logical replication does not carry by itself, in a PostgreSQL that is to be imported or upgraded online.

use anyhow::{Result, ensure};
use tokio_postgres::Config;

use crate::harness::Sql;

const DATABASE: &str = "it's odd";
const OF_SERVER: [&str; 4] = [
    "CREATE ROLE staff; CREATE USER \"o'Neil\" PASSWORD 'secret' CREATEDB CONNECTION LIMIT 7 IN ROLE staff",
    "CREATE DATABASE \"it's odd\" OWNER staff TEMPLATE template0 ENCODING LATIN1 LC_COLLATE 'C' LC_CTYPE 'C'",
    "REVOKE TEMPORARY ON DATABASE \"it's odd\" FROM PUBLIC; ALTER ROLE \"o'Neil\" SET search_path = \"My Shop\", public",
    "CREATE EXTENSION amcheck",
];
const OF_DATABASE: &str = r#"CREATE SCHEMA "My Shop" AUTHORIZATION staff; SET ROLE staff; SET search_path = "My Shop";
    CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone int, price money, ratio float8, at timestamptz,
        word text, size int GENERATED ALWAYS AS (length(word)) STORED);
    ALTER TABLE orders DROP gone;
    INSERT INTO orders (price, ratio, at, word) SELECT id, 1.0 / id, now(), 'é' || md5(id::text) FROM generate_series(1, 20000) id;
    ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY open ON orders USING (true);
    CREATE TABLE events (day int, what text) PARTITION BY RANGE (day);
    CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10); ALTER TABLE early REPLICA IDENTITY FULL;
    INSERT INTO events VALUES (1, 'a'), (1, 'a');
    CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM orders; CREATE UNIQUE INDEX ON totals (count);
    CREATE SEQUENCE tickets START 41; RESET ROLE;
    CREATE TABLE audit (id serial PRIMARY KEY, tag text);
    CREATE FUNCTION audit() RETURNS event_trigger SECURITY DEFINER LANGUAGE plpgsql AS $$BEGIN INSERT INTO "My Shop".audit (tag) VALUES (tg_tag); END$$;
    CREATE EVENT TRIGGER audit ON ddl_command_end WHEN TAG IN ('DROP SCHEMA', 'CREATE SUBSCRIPTION') EXECUTE FUNCTION audit()"#;
const CHANGES: &str = "INSERT INTO orders (word) VALUES ('late'); UPDATE events SET what = 'b'; DELETE FROM orders WHERE id < 10; \
    REFRESH MATERIALIZED VIEW CONCURRENTLY totals; SELECT nextval('tickets')";
const DIGEST: &str = "SELECT concat_ws(' ', (SELECT md5(string_agg((id, price::numeric, ratio, extract(epoch FROM at)::float8, word, size)::text, '' ORDER BY id)) FROM orders), \
    (SELECT string_agg(what, '') FROM events), (TABLE totals), (SELECT last_value || '/' || is_called FROM tickets), \
    (SELECT last_value FROM orders_id_seq), current_setting('server_encoding'), current_setting('work_mem'), \
    (SELECT rolcreatedb || '/' || rolconnlimit FROM pg_roles WHERE rolname = current_user), \
    has_database_privilege('public', current_database(), 'TEMPORARY'))";

async fn as_user(administrator: &Config, password: &str) -> Result<Sql> {
    Sql::connect(administrator.clone().user("o'Neil").password(password).dbname(DATABASE)).await
}

pub async fn create(administrator: &Config) -> Result<()> {
    for statements in OF_SERVER {
        Sql::connect(administrator).await?.run(statements).await?;
    }
    Sql::connect(administrator.clone().dbname(DATABASE)).await?.run(OF_DATABASE).await
}

/// While it is being followed. Returns what the copy must come to.
pub async fn change(administrator: &Config) -> Result<String> {
    let session = as_user(administrator, "secret").await?;
    for statement in [
        "ALTER TABLE orders ADD note text",
        "CREATE TABLE more ()",
        "DROP TABLE events",
        "CREATE INDEX CONCURRENTLY ON orders (word)",
    ] {
        let refusal = session.run(statement).await.err().map(|it| format!("{it:#}")).unwrap_or_default();
        ensure!(refusal.contains("is refused while Ballast copies this database"), "{statement}: {refusal}");
    }
    session.run("CREATE TEMPORARY TABLE scratch (id int PRIMARY KEY); DROP TABLE scratch").await?;
    session.run(CHANGES).await?;
    Sql::connect(administrator)
        .await?
        .run("ALTER ROLE \"o'Neil\" PASSWORD 'changed'; ALTER ROLE \"o'Neil\" SET work_mem = '7MB'")
        .await?;
    as_user(administrator, "changed").await?.value(DIGEST).await
}

pub async fn verify(administrator: &Config, digest: &str) -> Result<()> {
    let session = as_user(administrator, "changed").await?;
    session.expect(DIGEST, digest).await?;
    session.run("INSERT INTO orders (word) VALUES ('new'); ALTER TABLE orders ADD note text").await
}

/// Nothing of an import or an online upgrade is on this server.
pub async fn is_clean(session: &Sql) -> Result<()> {
    let leftovers = "SELECT concat_ws(' ', (SELECT min(slot_name::text) FROM pg_replication_slots WHERE slot_type = 'logical'), \
        (SELECT min(subname::text) FROM pg_subscription), (SELECT min(pubname::text) FROM pg_publication), \
        (SELECT min(evtname::text) FROM pg_event_trigger), (SELECT min(rolname::text) FROM pg_roles WHERE rolsuper AND rolname = 'ballast_replicator'))";
    crate::harness::eventually("the clean-up", async || session.expect(leftovers, "").await).await
}
