//! Runs tests a few at a time, then those that disturb the lab one by one.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, future::LocalBoxFuture, stream};

use super::Site;

const AT_ONCE: usize = 3;

pub struct Test {
    name: String,
    body: fn(Site) -> LocalBoxFuture<'static, Result<()>>,
    alone: bool,
    extra: bool,
    namespace: Option<&'static str>,
}

impl Test {
    pub fn new(name: String, body: fn(Site) -> LocalBoxFuture<'static, Result<()>>) -> Self {
        Self { name, body, alone: false, extra: false, namespace: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// It causes faults, or changes what all clusters share. The lab is healed after it.
    pub fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// It runs only with `--all`.
    pub fn extra(self) -> Self {
        Self { extra: true, ..self }
    }

    /// Its manifests name this namespace.
    pub fn in_namespace(self, namespace: &'static str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    async fn attempt(&self) -> Result<()> {
        let site = match self.namespace {
            Some(namespace) => Site::named(namespace).await?,
            None => Site::fresh().await?,
        };
        let outcome = (self.body)(site.clone()).await;
        if outcome.is_err() {
            match site.save_evidence(&self.name).await {
                Ok(folder) => println!("{}: objects, events and logs are in {}", self.name, folder.display()),
                Err(error) => println!("{}: could not save the evidence: {error:#}", self.name),
            }
        }
        let healed = if self.alone { site.heal().await } else { Ok(()) };
        outcome.and(healed).and(site.clear().await)
    }

    async fn passes(&self) -> bool {
        let started = Instant::now();
        let outcome = self.attempt().await;
        let verdict =
            outcome.as_ref().map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".to_owned());
        println!("test {} ({} s) ... {verdict}", self.name, started.elapsed().as_secs());
        outcome.is_ok()
    }
}

/// Returns whether there were any, and all passed.
pub async fn run(tests: Vec<Test>, all: bool, filters: &[String]) -> bool {
    let total = tests.len();
    let is_chosen = |test: &Test| {
        (all || !test.extra) && (filters.is_empty() || filters.iter().any(|it| test.name.contains(it)))
    };
    let (alone, together): (Vec<Test>, Vec<Test>) =
        tests.into_iter().filter(is_chosen).partition(|test| test.alone);
    let together = stream::iter(&together).map(Test::passes).buffer_unordered(AT_ONCE);
    let results: Vec<bool> = together.chain(stream::iter(&alone).then(Test::passes)).collect().await;
    let passed = results.iter().filter(|passed| **passed).count();
    println!("{passed} passed, {} failed, {} skipped", results.len() - passed, total - results.len());
    passed > 0 && passed == results.len()
}
