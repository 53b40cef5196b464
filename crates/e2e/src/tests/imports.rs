//! Importing a running server that no operator manages.

use anyhow::{Context, Result, ensure};
use ballast_lab::image::engine_image;
use ballast_model::Code;
use serde_json::json;

use super::{upgrades::AMCHECK, variety};
use crate::harness::{
    Acid, Database, Engine, Ledger, Manifest, MySql, Outside, Site, Sql, Test, Writer, eventually,
};

const POSTGRESQL: &str = "echo \"$PASSWORD\" >/tmp/password; initdb -D /data/pg --auth=scram-sha-256 --pwfile=/tmp/password; \
    echo 'host all all all scram-sha-256' >>/data/pg/pg_hba.conf; \
    exec postgres -D /data/pg -k /tmp -c wal_level=logical -c max_prepared_transactions=2 -c password_encryption=scram-sha-256";
const MYSQL: &str = r#"printf 'CREATE USER root IDENTIFIED BY "%s";\nGRANT ALL ON *.* TO root WITH GRANT OPTION;\n' "$PASSWORD" >/tmp/init.sql
    options='--no-defaults --datadir=/data/mysql --socket=/tmp/mysql.sock --performance-schema=OFF --loose-mysqlx=OFF --secure-file-priv=NULL'
    mysqld $options --initialize-insecure --init-file=/tmp/init.sql
    exec mysqld $options --gtid-mode=ON --enforce-gtid-consistency=ON --skip-name-resolve --character-set-server=utf8mb4 --collation-server=utf8mb4_bin"#;

pub fn all() -> Vec<Test> {
    tests_of!("imports");
    vec![
        test!(postgresql_follows_until_its_cut_over),
        test!(a_deleted_one_leaves_its_source_as_it_was).extra(),
        test!(zalandos_dialect_cuts_over_by_force_from_a_source_that_is_gone).extra(),
        test!(mysql_follows_until_its_cut_over).weighing(2).extra(),
    ]
}

async fn postgresql(site: &Site, major: &str) -> Result<Outside<Sql>> {
    Outside::start(site, &engine_image("postgresql", major)?, "1Gi", POSTGRESQL).await
}

/// It admits no clients before, and the source acknowledges nothing after. Returns what the source has acknowledged.
async fn cut_over<E: Engine>(db: &Database<E>, writer: Writer) -> Result<Ledger> {
    db.lists(Code::AwaitingCutOver, "behind").await?;
    let early =
        db.config_for(&eventually("an address", async || db.address_of(&db.member(0)).await).await?).await?;
    ensure!(E::open(&early).await.is_err(), "it admits clients already");
    writer.more(20).await?;
    db.site.ballast(&format!("cluster cut-over {} --auto-approve", db.name)).await?;
    let failures = writer.failures();
    eventually("the source to refuse", async || {
        (writer.failures() > failures + 5).then_some(()).context("it has not")
    })
    .await?;
    db.running().await?;
    let ledger = writer.stop().await?;
    ledger.verify(db).await.map(|()| ledger)
}

async fn postgresql_follows_until_its_cut_over(site: Site) -> Result<()> {
    let source = postgresql(&site, "14").await?;
    variety::create(&source.login).await?;
    let writer = Writer::start_at::<Sql>(source.login.clone()).await?;
    let db = site
        .create(
            &Manifest::postgresql(2)
                .component("serviceVersion", "18")
                .component("import", source.as_import()),
        )
        .await?;
    db.lists(Code::AwaitingCutOver, "behind").await?;
    let digest = variety::change(&source.login).await?;

    source.connect().await?.run("BEGIN; INSERT INTO ledger VALUES (1); PREPARE TRANSACTION 'open'").await?;
    let failure =
        site.ballast("cluster cut-over pg --auto-approve").await.err().context("it has cut over")?;
    ensure!(failure.to_string().contains("the transaction open is prepared"), "{failure}");
    db.blocked(Code::CutOverFailed, "is prepared").await?;
    writer.more(20).await?;
    source.connect().await?.run("COMMIT PREPARED 'open'").await?;
    site.kubectl(&["annotate", "cluster", "pg", "ballast.dev/cut-over-"]).await?;

    cut_over(&db, writer).await?;
    variety::verify(&db.application().await?, &digest).await?;
    let session = db.connect().await?;
    session.expect("SELECT count(*) FROM ledger WHERE id = 1", "1").await?;
    session.expect(AMCHECK, "t").await?;
    variety::is_clean(&session).await?;
    ensure!(source.connect().await.is_err(), "the source admits a superuser");
    variety::is_clean(&Sql::connect(source.login.clone().dbname("template1")).await?).await
}

async fn a_deleted_one_leaves_its_source_as_it_was(site: Site) -> Result<()> {
    let source = postgresql(&site, "16").await?;
    let (writer, session) = (Writer::patient::<Sql>(source.login.clone()).await?, source.connect().await?);
    session.run("CREATE UNLOGGED TABLE cache (id int PRIMARY KEY)").await?;
    let manifest =
        |import| Manifest::postgresql(1).component("serviceVersion", "17").component("import", import);
    let mut mistyped = source.as_import();
    mistyped["user"] = "nobody".into();
    let db = site.create(&manifest(mistyped)).await?;
    db.lists(Code::EngineError, "password authentication failed").await?;
    site.create(&manifest(source.as_import())).await?;
    db.lists(Code::ImportRefused, "public.cache is unlogged").await?;
    session.run("ALTER TABLE cache SET LOGGED").await?;
    db.lists(Code::AwaitingCutOver, "behind").await?;
    db.delete().await?;
    variety::is_clean(&session).await?;
    ensure!(writer.failures() == 0, "{} of the source's writes failed", writer.failures());
    session.run("DROP TABLE cache").await
}

async fn zalandos_dialect_cuts_over_by_force_from_a_source_that_is_gone(site: Site) -> Result<()> {
    let source = postgresql(&site, "15").await?;
    source
        .connect()
        .await?
        .run(
            "CREATE TABLE notes (id serial PRIMARY KEY); INSERT INTO notes SELECT FROM generate_series(1, 9)",
        )
        .await?;
    let db =
        Acid::create(&site, "acid", json!({"spec": {"numberOfInstances": 1, "import": source.as_import()}}))
            .await?;
    db.lists(Code::AwaitingCutOver, "behind").await?;
    source.delete().await?;
    db.lists(Code::ImportRefused, &source.address).await?;
    site.ballast("cluster cut-over acid --force --auto-approve").await?;
    db.connect().await?.expect("INSERT INTO notes DEFAULT VALUES RETURNING id", "10").await?;
    db.edit(json!({"import": null})).await?;
    db.running().await
}

async fn mysql_follows_until_its_cut_over(site: Site) -> Result<()> {
    let source = Outside::<MySql>::start(&site, &engine_image("mysql", "8.0")?, "2Gi", MYSQL).await?;
    let session = source.connect().await?;
    session.run("CREATE DATABASE `my shop`; USE `my shop`; CREATE TABLE old (ratio float) ENGINE = MyISAM; INSERT INTO old VALUES (1234567); \
         CREATE TABLE orders (id serial, word varchar(9), bytes blob); INSERT INTO orders VALUES (1, 'é😀', x'00ff'); \
         CREATE VIEW words AS SELECT word FROM orders; CREATE FUNCTION twice(n int) RETURNS int DETERMINISTIC RETURN 2 * n; \
         CREATE ROLE staff; GRANT ALL ON `my shop`.* TO staff; CREATE USER app IDENTIFIED BY 'secret' DEFAULT ROLE staff").await?;
    let writer = Writer::start_paced::<MySql>(
        source.login.clone(),
        MySql::DEADLINE,
        std::time::Duration::from_millis(50),
    )
    .await?;
    let manifest =
        Manifest::of::<MySql>(2).component("serviceVersion", "8.4.2").component("import", source.as_import());
    let db = site.create_of::<MySql>(&manifest).await?;
    db.lists(Code::ImportRefused, "old uses MyISAM").await?;
    db.lists(Code::ImportRefused, "old.ratio is a FLOAT").await?;
    session.run("ALTER TABLE old ENGINE = InnoDB, MODIFY ratio double").await?;
    db.lists(Code::AwaitingCutOver, "behind").await?;
    session.run("ALTER TABLE orders ADD note int DEFAULT 5; ALTER USER app IDENTIFIED BY 'changed'").await?;

    // Its successor goes on from where it is, with no new copy.
    let record = async || db.component().await?.record.context("no record");
    let first = eventually("a synchronous replica", async || {
        let state = record().await?.assignment.appointed().cloned().context("no primary")?;
        ensure!(state.quorum.members.iter().any(|it| *it != state.primary), "there is none");
        Ok(state.primary.name)
    })
    .await?;
    site.kubectl(&["delete", "pod", first.as_str()]).await?;
    ensure!(record().await?.assignment.primary_name() != Some(&first), "it is still primary");

    cut_over(&db, writer).await?;
    let app = MySql::open(
        &MySql::as_user(db.application().await?, "app", "changed", "my shop").context("no login")?,
    )
    .await?;
    app.expect(
        "SELECT CONCAT_WS(' ', word, HEX(bytes), twice(note)) FROM orders JOIN words USING (word)",
        "é😀 00FF 10",
    )
    .await?;
    app.expect("SELECT CAST(ratio AS CHAR) FROM old", "1234567").await?;
    app.run("INSERT INTO orders () VALUES ()").await?;
    site.command("ballast", &["cluster", "connect", "db", "--", "-e", "DO 0"], "").await?;
    db.on_every_member(async |it| it.expect("SELECT COUNT(*) FROM `my shop`.orders", "2").await).await
}
