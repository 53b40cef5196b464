//! One end-to-end test: when it runs, beside what, and in which namespace.

use std::rc::Rc;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use super::turns::{Company, Turn};
use crate::harness::Site;

type Body = Box<dyn Fn(Site, Rc<Turn>) -> LocalBoxFuture<'static, Result<()>> + Send>;

/// Which runs have a test.
#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    Default,
    /// Those with `--all`.
    Extra,
    /// Those without `--all`, which has a longer test in its place.
    Short,
    /// It is a step of a longer test, and runs by itself only if a filter ends as its name does.
    Step,
}

pub struct Test {
    name: String,
    body: Body,
    pub(super) company: Company,
    pub(super) tier: Tier,
    /// Roughly how much of the lab's time it takes, for balancing shards.
    pub(super) weight: usize,
    namespace: Option<&'static str>,
}

impl Test {
    pub fn new(
        name: String,
        body: impl Fn(Site) -> LocalBoxFuture<'static, Result<()>> + Send + 'static,
    ) -> Self {
        Self { company: Company::Any, ..Self::with_outage(name, move |site, _| body(site)) }
    }

    /// It runs beside others, and calls [`Turn::outage`] before it causes a fault.
    pub fn with_outage(
        name: String,
        body: impl Fn(Site, Rc<Turn>) -> LocalBoxFuture<'static, Result<()>> + Send + 'static,
    ) -> Self {
        let (body, company) = (Box::new(body), Company::UntilOutage);
        Self { name, body, company, tier: Tier::Default, weight: 1, namespace: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// It causes faults, or changes what all clusters share. The lab is healed after it.
    pub fn alone(self) -> Self {
        Self { company: Company::Nobody, weight: 4, ..self }
    }

    /// It runs only with `--all`.
    pub fn extra(self) -> Self {
        self.in_tier(Tier::Extra)
    }

    pub fn in_tier(self, tier: Tier) -> Self {
        Self { tier, ..self }
    }

    /// It takes as long as this many ordinary tests.
    pub fn weighing(self, weight: usize) -> Self {
        Self { weight, ..self }
    }

    /// Its manifests name this namespace.
    pub fn in_namespace(self, namespace: &'static str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    pub(super) async fn run(&self, turn: Turn) -> Result<()> {
        let turn = Rc::new(turn);
        let site = match self.namespace {
            Some(namespace) => Site::named(namespace).await?,
            None => Site::fresh().await?,
        };
        let outcome = site.checking_blockers((self.body)(site.clone(), turn.clone())).await;
        if let Err(error) = &outcome {
            // The runner reports failures only when the whole run ends, which can be hours later.
            println!("{}: {error:#}", self.name);
            match site.save_evidence(&self.name).await {
                Ok(folder) => println!("{}: objects, events and logs are in {}", self.name, folder.display()),
                Err(error) => println!("{}: could not save the evidence: {error:#}", self.name),
            }
        }
        let healed = if self.company == Company::Nobody { site.heal().await } else { Ok(()) };
        outcome.and(healed).and(site.checking_blockers(site.clear()).await)
    }
}
