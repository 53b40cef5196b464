//! `helm upgrade` from the last release, under a running cluster of every engine.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use ballast_api::operations::OpsPhase;
use ballast_lab::{Product, image::OperatorBinaries};
use ballast_model::Code;
use futures::{FutureExt, StreamExt, TryStreamExt, future::LocalBoxFuture, stream};

use crate::{
    harness::{
        Database, Dialect, Engine, Etcd, Feature, Filling, MongoDb, MySql, Operation, Profile, Request, Site,
        Sql, Writer, Zalando, ZooKeeper, eventually,
        redis::{Cluster, Redis, Replicas, Sentinel},
    },
    tests::{
        blockers::commands::follow,
        suite::{Change, Way},
    },
};

const AT_ONCE: usize = 3;
const ROWS: Filling = Filling(200);
/// Every cluster has a writer all along.
const PACE: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(3);

/// What remains to be done with one cluster once Ballast has been upgraded.
type Sequel<'a> = LocalBoxFuture<'a, Result<()>>;

pub async fn every_engine_outlasts_the_upgrade(site: Site) -> Result<()> {
    let (released, own_program) = (Path::new(ballast_released::PRODUCT), std::env::current_exe()?);
    let bootstraps = [
        before::<Sql>(&site).boxed_local(),
        before::<Zalando>(&site).boxed_local(),
        before::<MySql>(&site).boxed_local(),
        before::<Redis<Replicas>>(&site).boxed_local(),
        before::<Redis<Sentinel>>(&site).boxed_local(),
        before::<Redis<Cluster>>(&site).boxed_local(),
        before::<Etcd>(&site).boxed_local(),
        before::<ZooKeeper>(&site).boxed_local(),
        before::<MongoDb>(&site).boxed_local(),
    ];
    let under_the_release = async {
        site.lab.deploy(product(released, released)).await?;
        site.store().await?;
        stream::iter(bootstraps).buffered(AT_ONCE).try_collect::<Vec<_>>().await
    };
    let upgrade = site.lab.deploy(product(own_program.parent().context("no folder")?, Path::new(".")));
    // The release could be silent. Later tests need this tree installed, whatever comes of this one.
    let (sequels, upgraded) = site.excusing_silence(async { (under_the_release.await, upgrade.await) }).await;
    stream::iter(upgraded.and(sequels)?).buffer_unordered(AT_ONCE).try_collect().await
}

fn product(programs: &Path, source: &Path) -> Product {
    let binaries = OperatorBinaries {
        operator: programs.join("ballast-operator"),
        agent: programs.join("ballast-agent"),
        gateway: programs.join("ballast-gateway"),
    };
    Product { binaries, cli: programs.join("ballast"), chart: source.join("charts/ballast") }
}

async fn before<E: Engine>(site: &Site) -> Result<Sequel<'_>> {
    let old = Old::<E>::create(site).await.with_context(|| format!("{} under the release", E::TITLE))?;
    Ok(async { old.goes_on().await.with_context(|| format!("{} after the upgrade", E::TITLE)) }.boxed_local())
}

/// A cluster that the release has made.
struct Old<E> {
    db: Database<E>,
    writer: Writer,
    containers: String,
    /// The release never ends a request that edits a cluster with an archive.
    request: Option<Operation>,
}

impl<E: Engine> Old<E> {
    async fn create(site: &Site) -> Result<Self> {
        let name = &E::TITLE.replace('_', "-");
        let profile = Profile { name, schedule: "0 0 1 7 *", ..Profile::smallest::<E>() };
        let db = site.create_with_everything::<E>(&profile).await?;
        ROWS.pour_into(&db).await?;
        let writer =
            Writer::start_paced::<E>(db.application().await?, E::DEADLINE.max(DEADLINE), PACE).await?;
        if E::has(Feature::Backups) {
            db.back_up(&format!("{}-old", db.name)).await?;
        }
        let request = match E::has(Feature::Archive) && E::DIALECT == Dialect::KubeBlocks {
            true => Some(db.submit(Request::expand("3Gi")).await?),
            false => None,
        };
        Ok(Self { containers: containers(&db).await?, db, writer, request })
    }

    async fn goes_on(self) -> Result<()> {
        let Self { db, writer, containers: before, request } = self;
        if let Some(request) = request {
            request.ends(OpsPhase::Succeed, "").await?;
        }
        old_agents_work(&db, &writer).await?;
        let now = containers(&db).await?;
        ensure!(now == before, "its containers were {before}, and are {now}");

        replace_pods(&db).await?;
        ROWS.verify(&db).await?;
        writer.verify(&db).await?;
        db.has_its_features().await?;
        db.delete().await?;

        if E::has(Feature::Backups) {
            let copy = db.site.database::<E>(&format!("{}-copy", db.name)).demanding_tls();
            db.site
                .ballast(&format!("cluster restore {} --backup={}-old --wait", copy.name, db.name))
                .await?;
            copy.running().await?;
            ROWS.verify(&copy).await?;
            copy.delete().await?;
        }
        Ok(())
    }
}

/// It changes when a pod is replaced, and when a container restarts.
async fn containers<E: Engine>(db: &Database<E>) -> Result<String> {
    let columns = "jsonpath={.items[*].metadata.uid} {..restartCount}";
    db.site.kubectl(&["get", "pods", "-l", &db.selector(), "-o", columns]).await
}

async fn old_agents_work<E: Engine>(db: &Database<E>, writer: &Writer) -> Result<()> {
    if E::ADDON.is_none() {
        // The status is the release's own until the new operator has taken the cluster up, and only that fails it over.
        db.lists(Code::AgentOutdated, "").await?;
    }
    db.can_lose_a_member().await?;
    let group = db.first_group().await?;
    let (primary, before) = (group.primary().await?, group.assignment().await?);
    writer.through(db, db.crash(&primary)).await?;
    // An ensemble or an add-on may elect the same member again.
    if !E::ANY_MEMBER_WRITES && E::ADDON.is_none() {
        group.has_replaced_primary(&before).await?;
    }
    db.running().await?;
    if E::HANDS_OVER {
        let (from, to) = (&group.primary().await?, &group.replicas().await?.pop().context("no replica")?);
        Change::SwitchOver { from, to }.make(db, Way::Request).await?;
    }
    Change::Set(&E::RELOADED).make(db, Way::Request).await?;
    db.has_setting(E::RELOADED.name, E::RELOADED.value).await?;
    writer.more(10).await?;
    if E::has(Feature::Backups) {
        db.back_up(&format!("{}-new", db.name)).await?;
    }
    if E::has(Feature::Archive) {
        db.site.archive_of(&db.name).await?.reaches(jiff::Timestamp::now()).await?;
    }
    Ok(())
}

/// By the remedy of each notice about old agents, and by a restart where there is none.
async fn replace_pods<E: Engine>(db: &Database<E>) -> Result<()> {
    let (old, expects_notice) = (db.pod_uids().await?, E::ADDON.is_none());
    let notice = async || {
        anyhow::Ok(db.summary().await?.blockers.into_iter().find(|it| it.code == Code::AgentOutdated))
    };
    ensure!(notice().await?.is_some() == expects_notice, "the notice is {:?}", notice().await?);
    while let Some(found) = notice().await? {
        let command = found.commands().next().context("no command")?;
        let approval = if command.starts_with("ballast") { " --auto-approve --wait" } else { "" };
        follow(&found.clone().with_remedy("").with_command(format_args!("{command}{approval}")), 0).await?;
        eventually("the notice to move on", async || {
            ensure!(notice().await?.is_none_or(|it| it.evidence != found.evidence), "{found}");
            Ok(())
        })
        .await?;
        db.running().await?;
    }
    if !old.is_disjoint(&db.pod_uids().await?) {
        Change::Restart.make(db, Way::Request).await?;
    }
    ensure!(old.is_disjoint(&db.pod_uids().await?), "a pod was not replaced");
    Ok(())
}
