//! A first bootstrap that is held up or cut short still ends with roles and databases.

use anyhow::{Context, Result, ensure};
use ballast_api::Phase;
use ballast_lab::NodeAction;
use ballast_model::Code;
use serde_json::{Value, json};

use crate::{
    harness::{Acid, Site, eventually},
    tests::blockers::storage::create_class,
};

fn declaring() -> Value {
    json!({"spec": {
        "users": {"zalando": ["superuser", "createdb"], "foo_user": []},
        "databases": {"foo": "zalando"},
        "preparedDatabases": {"bar": {"defaultUsers": true, "extensions": {"pgcrypto": "public"}}},
    }})
}

async fn has_its_roles(db: &Acid) -> Result<()> {
    db.running().await?;
    let rights = "SELECT concat(rolsuper, rolcreatedb, pg_get_userbyid(datdba)) FROM pg_roles, pg_database \
        WHERE rolname = current_user AND datname = 'foo'";
    db.connect_as("", "zalando", "foo").await?.expect(rights, "ttzalando").await?;
    db.connect_as("", "foo_user", "foo").await?.expect(rights, "ffzalando").await?;
    let owner = db.connect_as("", "bar_owner_user", "bar").await?;
    owner.run("CREATE TABLE notes (id serial, word text DEFAULT public.digest('a', 'md5'))").await?;
    let (writer, reader) = (
        db.connect_as("", "bar_writer_user", "bar").await?,
        db.connect_as("", "bar_reader_user", "bar").await?,
    );
    writer.run("INSERT INTO notes DEFAULT VALUES; UPDATE notes SET word = 'b'").await?;
    reader.expect("SELECT word FROM data.notes", "b").await?;
    for (session, statement) in
        [(&reader, "DELETE FROM notes"), (&writer, "TRUNCATE notes"), (&writer, "CREATE TABLE data.own ()")]
    {
        let error = session.run(statement).await.err().with_context(|| format!("{statement} was allowed"))?;
        ensure!(format!("{error:?}").contains("permission denied"), "{error:?}");
    }
    db.on_every_member(async |it| {
        it.expect("SELECT count(*) FROM pg_roles WHERE rolname LIKE 'bar\\_%'", "9").await
    })
    .await
}

pub async fn waits_for_a_late_class_and_then_has_its_roles(site: Site) -> Result<()> {
    let mut fields = declaring();
    fields["spec"]["volume"] = json!({"storageClass": site.namespace});
    let db = Acid::create(&site, "acid", fields).await?;
    let blocker = db.lists(Code::StorageClassMissing, &format!("\"{}\" not found", site.namespace)).await?;
    let table = site.kubectl(&["get", "pg"]).await?;
    ensure!(blocker.object.starts_with("PersistentVolumeClaim/pgdata-acid-"), "{blocker}");
    ensure!(table.contains(" Creating ") && table.contains("StorageClassMissing: "), "{table}");
    create_class(&site, "lab.ballast/xfs").await?;
    has_its_roles(&db).await?;

    let (writer, primary) = (db.writer().await?, db.primary().await?);
    site.kubectl(&["delete", "pod", &primary]).await?;
    db.verify(writer).await?;
    site.kubectl(&["delete", "pg", "acid"]).await?;
    eventually("everything to go", async || {
        let left = site.kubectl(&["get", "pods,pvc,services,secrets,cmp", "-o", "name"]).await?;
        ensure!(left.is_empty(), "{left}");
        Ok(())
    })
    .await
}

pub async fn survives_a_power_cut_at_each_stage(site: Site) -> Result<()> {
    for (turn, stage) in
        [Code::PodStarting, Code::Initializing, Code::Copying, Code::Provisioning].into_iter().enumerate()
    {
        let mut fields = declaring();
        // So slow that no stage is over before it is seen.
        fields["spec"]["resources"] = json!({"limits": {"cpu": "100m"}});
        let db = Acid::create(&site, &format!("acid{turn}"), fields).await?;
        let node = eventually(&format!("{stage}"), async || {
            let summary = db.summary().await?;
            let at_it = summary
                .blockers
                .iter()
                .find(|it| it.code == stage)
                .and_then(|it| it.object.strip_prefix("Pod/"));
            let pod = at_it.with_context(|| format!("{:?}: {:?}", summary.phase, summary.reason))?;
            site.kubectl(&["get", "pod", pod, "-o", "jsonpath={.spec.nodeName}"]).await?.parse()
        })
        .await?;
        site.lab.node(node, NodeAction::Off).await?;
        db.lists(Code::NodeUnreachable, "is not ready").await?;
        ensure!(db.summary().await?.phase != Phase::Running, "it is Running with a node off");
        site.heal().await?;
        has_its_roles(&db).await?;
        site.kubectl(&["delete", "pg", &db.name]).await?;
    }
    Ok(())
}

pub async fn one_bad_schema_holds_up_no_other(site: Site) -> Result<()> {
    let prepared = json!({"bar": {"schemas": {"pg_first": {}, "second": {}}}});
    let db =
        Acid::create(&site, "acid", json!({"spec": {"numberOfInstances": 1, "preparedDatabases": prepared}}))
            .await?;
    db.lists(Code::ProvisioningFailed, "schema pg_first in bar").await?;
    let found = "SELECT count(*) FROM pg_namespace WHERE nspname = 'second'";
    db.connect_as("", "postgres", "bar").await?.expect(found, "1").await
}
