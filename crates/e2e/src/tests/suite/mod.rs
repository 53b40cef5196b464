//! What every engine must pass: the lifecycle of a cluster that has everything on. An engine joins by
//! implementing [`Engine`], and with one line in [`all`].

mod backups;
mod change;
mod changes;
mod interruptions;
mod lifecycle;
mod members;
mod step;

use anyhow::Result;

pub use self::change::{Change, Way};
use self::{lifecycle::Lifecycle, step::Step};
use crate::harness::{
    Database, Engine, Etcd, Manifest, MongoDb, MySql, Site, Sql, Test, Writer, Zalando, ZooKeeper,
    redis::{Cluster, Redis, Replicas, Sentinel, Standalone, Valkey},
    runner::Tier,
};

/// Which of a topology's lifecycles runs without `--all`.
enum ByDefault {
    Whole,
    Short,
}

pub fn all() -> Vec<Test> {
    let topologies = [
        of::<Sql>(ByDefault::Whole),
        of::<MySql>(ByDefault::Whole),
        of::<Zalando>(ByDefault::Short),
        of::<Redis<Standalone>>(ByDefault::Short),
        of::<Redis<Replicas>>(ByDefault::Short),
        of::<Redis<Sentinel>>(ByDefault::Short),
        of::<Redis<Cluster>>(ByDefault::Short),
        of::<Etcd>(ByDefault::Short),
        of::<ZooKeeper>(ByDefault::Short),
        of::<MongoDb>(ByDefault::Short),
        of::<Valkey>(ByDefault::Short),
    ];
    topologies.into_iter().flatten().collect()
}

fn of<E: Engine>(by_default: ByDefault) -> Vec<Test> {
    let test = |name: &str, steps: Vec<Step>| {
        let weight = steps.len();
        let test = Test::with_outage(test_name::<E>(name), move |site, turn| {
            Box::pin(Lifecycle::<E>::run(site, turn, steps.clone()))
        });
        test.weighing(weight)
    };
    let whole = Step::whole_lifecycle::<E>();
    let mut tests = match by_default {
        ByDefault::Whole => vec![test("lifecycle", whole.clone())],
        ByDefault::Short => vec![
            test("lifecycle", whole.clone()).extra(),
            test("short_lifecycle", Step::short_lifecycle::<E>()).in_tier(Tier::Short),
        ],
    };
    for step in Step::ALL.into_iter().filter(|step| step.applies_to::<E>()) {
        let tier = if whole.contains(&step) { Tier::Step } else { Tier::Extra };
        tests.push(test(&step.name::<E>(), step.alone()).in_tier(tier));
    }
    tests
}

fn test_name<E: Engine>(name: &str) -> String {
    format!("suite::{}::{name}", E::TITLE)
}

/// For the tests that need a cluster of their own.
pub async fn started<E: Engine>(site: &Site, manifest: Manifest) -> Result<(Database<E>, Writer)> {
    let db = site.create_of(&manifest).await?;
    db.running().await?;
    let writer = Writer::start(&db).await?;
    writer.more(20).await?;
    Ok((db, writer))
}
