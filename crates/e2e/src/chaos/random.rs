//! One cluster with everything on, under faults and requests that are drawn at random.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Instant,
};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rand::{Rng, rngs::StdRng, seq::IndexedRandom};

use super::{clients::Clients, fault::Fault, requests::Kind};
use crate::harness::{Database, Engine, Feature, Filling, Profile, Site};

/// A cluster that has failed over often is damped, and would sit later faults out in place.
const FAULTS_PER_CLUSTER: usize = 25;

#[derive(Default)]
pub struct Totals {
    faults: BTreeMap<Fault, usize>,
    requests: BTreeMap<Kind, usize>,
    restores: usize,
    streams: usize,
    acknowledged: usize,
    lost: usize,
    changes_of_primary: usize,
    /// Whether the servers said in which epoch they acknowledged.
    is_signed: bool,
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { faults, requests, restores, streams, acknowledged, lost, changes_of_primary, is_signed } =
            self;
        let count = faults.values().sum::<usize>();
        writeln!(out, "{faults:?}\n{requests:?}")?;
        writeln!(
            out,
            "{} requests ended, and {restores} restores and {streams} consumers had their source's rows",
            requests.values().sum::<usize>()
        )?;
        writeln!(
            out,
            "{count} faults, {changes_of_primary} changes of primary, {acknowledged} writes acknowledged"
        )?;
        match (lost, is_signed) {
            (0, true) => {
                write!(
                    out,
                    "None of those writes is missing from any member, and no two members acknowledged at once."
                )
            }
            (0, false) => write!(out, "None of those writes is missing from any member."),
            _ => write!(out, "{lost} of those writes are lost. Every member has the same rows."),
        }
    }
}

/// Each cluster's faults. Only one of them is an outage of the API server: with each that follows soon
/// after another, the kubelets and kube-proxy back off for longer, up to a minute.
pub fn draw(count: usize, rng: &mut StdRng) -> Vec<Vec<Fault>> {
    let batch = |drawn| {
        let any = std::iter::repeat_with(|| Fault::value_variants().choose(rng).copied()).flatten();
        let mut faults: Vec<Fault> =
            any.filter(|fault| *fault != Fault::ApiOutage).take(FAULTS_PER_CLUSTER - 1).collect();
        faults.insert(rng.random_range(0..FAULTS_PER_CLUSTER), Fault::ApiOutage);
        faults.truncate(count - drawn);
        faults
    };
    (0..count).step_by(FAULTS_PER_CLUSTER).map(batch).collect()
}

pub async fn endure<E: Engine>(
    site: &Site,
    version: &str,
    faults: &[Fault],
    rng: &mut StdRng,
    totals: &mut Totals,
) -> Result<()> {
    let db = site.create_with_everything::<E>(&Profile::of_three(version)).await?;
    // Even an engine that may lose its last writes must keep these.
    let filling = Filling(if E::IS_SYNCHRONOUS { 0 } else { 1000 }).pour_into(&db).await?;
    let consumer = db.customize().await?;
    let (clients, groups) = (Clients::start(&db).await?, db.groups().await?);
    let mut requests = BTreeMap::<Kind, usize>::new();
    for &fault in faults {
        let (started, group) = (Instant::now(), groups.choose(rng).unwrap_or(&db));
        // A wipe is survivable only while the other copies are sound.
        let is_wipe = fault == Fault::WipeVolume;
        if is_wipe || rng.random_ratio(3, 4) {
            db.can_lose_a_member().await?;
        }
        let (kind, mut operation) = ((!is_wipe && rng.random_bool(0.5)).then(|| Kind::draw::<E>(rng)), None);
        let request = match kind {
            Some(kind) => Some(kind.request(group, *requests.entry(kind).or_default()).await?),
            None => None,
        };
        let submit = async {
            if let Some(request) = request {
                operation = Some(db.submit(request).await?);
            }
            Ok(())
        };
        let victim = fault.strike(group, &clients, rng, submit).await?;
        if let Some((kind, operation)) = kind.zip(operation) {
            kind.ends(&operation).await?;
            *requests.entry(kind).or_default() += 1;
            *totals.requests.entry(kind).or_default() += 1;
        }
        clients.more().await?;
        *totals.faults.entry(fault).or_default() += 1;
        let (count, took) = (totals.faults.values().sum::<usize>(), started.elapsed().as_secs());
        let epoch = clients.history().last_epoch().map(|it| format!(", epoch {it}")).unwrap_or_default();
        let during = kind.map(|it| format!(", with a {it:?}")).unwrap_or_default();
        println!("    fault {count}: {fault:?} on {victim}{during}; {} {version}{epoch}, {took} s", E::NAME);
    }
    db.running().await?;
    let history = clients.stop().await;
    totals.lost += history.check(&db).await?;
    totals.acknowledged += history.len();
    totals.changes_of_primary += match E::ANY_MEMBER_WRITES {
        true => db.assignment().await?.epoch().0 as usize - 1,
        false => history.changes_of_primary(),
    };
    totals.is_signed = history.last_epoch().is_some();
    filling.verify(&db).await?;
    db.has_its_features().await?;
    db.is_customized(consumer.as_ref()).await?;
    totals.streams += usize::from(consumer.is_some());

    let copy = restored(db).await?;
    history.check(&copy).await?;
    totals.restores += 1;
    Ok(())
}

/// Replaces a cluster by one that has exactly its rows: from its whole archive, or else from a new backup.
async fn restored<E: Engine>(db: Database<E>) -> Result<Database<E>> {
    if E::has(Feature::Archive) {
        let archived = db.archived().await?;
        db.delete().await?;
        return archived.restore("copy").await;
    }
    db.members_agree().await?;
    let rows = BTreeSet::from_iter(db.connect().await?.ledger().await?);
    db.back_up("last").await?;
    db.delete().await?;
    let copy = db.site.database::<E>("copy").demanding_tls();
    db.site.ballast("cluster restore copy --backup=last --wait").await?;
    copy.running().await?;
    let differing =
        rows.symmetric_difference(&copy.connect().await?.ledger().await?.into_iter().collect()).count();
    ensure!(differing == 0, "the restored cluster differs from its source in {differing} rows");
    Ok(copy)
}
