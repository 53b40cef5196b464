//! For an asynchronous engine: planned changes must lose nothing, and what faults lose is counted.

use std::{fmt, time::Duration};

use anyhow::{Result, ensure};
use ballast_lab::NodeAction;
use ballast_model::Slots;
use futures::future::try_join_all;
use rand::{rngs::StdRng, seq::IndexedRandom};

use crate::harness::{
    Database, Engine, Filling, Manifest, Profile, Site, Writer, eventually,
    redis::{Cluster, Redis},
};

const WRITERS: usize = 4;
/// A cluster that has failed over more often than this is damped.
const FAULTS_PER_CLUSTER: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trial {
    Switchover,
    Crash,
    PowerCut,
}

#[derive(Default)]
pub struct Toll {
    acknowledged: usize,
    /// One for each round.
    lost: Vec<usize>,
    longest_gap: Duration,
}

impl fmt::Display for Toll {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lost, worst) = (self.lost.iter().sum::<usize>(), self.lost.iter().max().unwrap_or(&0));
        let (rounds, gap) = (self.lost.len(), self.longest_gap.as_secs_f64());
        write!(out, "{rounds} | {} | {lost} | {worst} | {gap:.2} s", self.acknowledged)
    }
}

impl Toll {
    pub const COLUMNS: &str = "Rounds | Acknowledged | Lost | Most lost in a round | Longest gap";

    /// Does `work` under writers, and returns how many of their acknowledged writes are gone.
    async fn of<E: Engine>(
        &mut self,
        db: &Database<E>,
        work: impl AsyncFnOnce(&Writer) -> Result<()>,
    ) -> Result<usize> {
        let writers = try_join_all((0..WRITERS).map(|_| Writer::start(db))).await?;
        try_join_all(writers.iter().map(|writer| writer.more(100))).await?;
        work(&writers[0]).await?;
        db.running().await?;
        try_join_all(writers.iter().map(|writer| writer.more(20))).await?;
        let (mut acknowledged, mut lost) = (0, 0);
        for ledger in try_join_all(writers.into_iter().map(Writer::stop)).await? {
            acknowledged += ledger.len();
            lost += ledger.len() - ledger.found_in(&db.connect().await?).await?;
            self.longest_gap = self.longest_gap.max(ledger.longest_gap());
        }
        println!("    {lost} of {acknowledged} acknowledged writes lost");
        self.acknowledged += acknowledged;
        self.lost.push(lost);
        db.members_agree().await.map(|()| lost)
    }
}

impl Trial {
    pub const ALL: [Self; 3] = [Self::Switchover, Self::Crash, Self::PowerCut];

    pub async fn hold<E: Engine>(
        self,
        site: &Site,
        version: &str,
        rounds: usize,
        rng: &mut StdRng,
    ) -> Result<Toll> {
        let mut toll = Toll::default();
        let per_cluster = if self == Self::Switchover { rounds } else { FAULTS_PER_CLUSTER };
        while toll.lost.len() < rounds {
            let db = site.create_with_everything::<E>(&Profile::of_three(version)).await?;
            let filling = Filling(1000).pour_into(&db).await?;
            for _ in 0..per_cluster.min(rounds - toll.lost.len()) {
                let group = match self {
                    Self::PowerCut => db.primary_with_a_node_of_its_own().await?.group,
                    Self::Switchover | Self::Crash => db.groups().await?.choose(rng).unwrap_or(&db).clone(),
                };
                let lost = toll.of(&db, async |writer| self.cause(&group, writer).await).await?;
                ensure!(
                    lost == 0 || self != Self::Switchover,
                    "a switchover lost {lost} acknowledged writes"
                );
                filling.verify(&db).await?;
            }
            db.delete().await?;
        }
        Ok(toll)
    }

    async fn cause<E: Engine>(self, group: &Database<E>, writer: &Writer) -> Result<()> {
        let (primary, lab) = (group.primary().await?, &group.site.lab);
        match self {
            Self::Switchover => group.switch_over_to(&group.replicas().await?.remove(0)).await,
            Self::Crash => group.crash(&primary).await,
            Self::PowerCut => {
                lab.node(group.node_of(&primary).await?, NodeAction::Off).await?;
                group.primary_other_than(&primary).await?;
                writer.more(50).await?;
                lab.heal().await
            }
        }
    }
}

/// From three shards to five and back, with every operator killed while slots are moving.
pub async fn resharding(site: &Site, version: &str) -> Result<Toll> {
    let manifest = Manifest::lean::<Redis<Cluster>>(2).component("serviceVersion", version);
    let db = site.create_of::<Redis<Cluster>>(&manifest).await?;
    db.is_formed(3).await?;
    let filling = Filling(20_000).pour_into(&db).await?;
    let mut toll = Toll::default();
    for shards in [5, 3] {
        let lost = toll.of(&db, async |_| interrupt(&db, shards).await).await?;
        ensure!(lost == 0, "going to {shards} shards lost {lost} acknowledged writes");
        filling.verify(&db).await?;
    }
    Ok(toll)
}

async fn interrupt(db: &Database<Redis<Cluster>>, shards: usize) -> Result<()> {
    let session = db.connect().await?;
    let shares = async || {
        let nodes = session.nodes().await?;
        let mut shares: Vec<usize> = nodes.iter().map(|it| it.slots.len()).filter(|it| *it > 0).collect();
        shares.sort_unstable();
        anyhow::Ok(shares)
    };
    let before = shares().await?;
    db.reshard(shards).await?;
    eventually("slots to move", async || {
        ensure!(shares().await? != before, "{:?}", db.summary().await?.message);
        Ok(())
    })
    .await?;
    db.site.kill_operators().await?;
    let now = shares().await?;
    let is_even = now.iter().all(|share| share.abs_diff(Slots::COUNT / shards) <= 1);
    ensure!(!is_even, "the move was over before the operators were killed, so it proves nothing");
    println!("    killed the operators on the way to {shards} shards, at {now:?} slots");
    db.is_formed(shards).await
}
