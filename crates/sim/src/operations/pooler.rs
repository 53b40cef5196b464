//! The pooler's pods. Their agents are the real state machine, over a server that never fails and has no clients.

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use ballast_api::labels;
use ballast_model::{Capability, Incarnation, MemberId};
use ballast_plan::group::Agent;
use ballast_protocol::{
    ConfigStatus, LastReport, Link,
    elected::{Launch, Peer, PeerDetails, SelfElectingStep},
    member::{Data, Health, Member, Outcome, Reception, Step},
    messages::Orders,
};
use kube::ResourceExt;

use super::kubelet::report_on;
use crate::world::World;

impl World {
    pub(super) fn run_poolers(&mut self) {
        let (now, random, store) = (self.now, self.rng.u64(..), self.store());
        for (index, pod) in store.api.pods.clone().into_iter().enumerate() {
            let Some(component) = pod.labels().get(labels::COMPONENT).filter(|it| *it != store.database)
            else {
                continue;
            };
            let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
            if pod.metadata.deletion_timestamp.is_some() {
                store.api.pods.retain(|it| it.name_any() != name);
                store.poolers.remove(&uid);
                continue;
            }
            let member = store.poolers.entry(uid).or_insert_with(|| {
                let id = MemberId {
                    name: name.as_str().into(),
                    incarnation: Incarnation::from_random(random ^ index as u64),
                };
                Member::new(id, None, Data::Usable, now)
            });
            store.orders.get(component).inspect(|orders| obey(member, orders, now));
            store.api.edit(&name, |pod| report_on(pod, Some(member.is_ready(now))));
        }
    }

    /// By the UID of the pod.
    pub(super) fn pooler_agents(&mut self) -> BTreeMap<String, Agent> {
        let now = self.now;
        let agent = |member: &Member| Agent {
            address: Ipv4Addr::LOCALHOST.into(),
            capabilities: Capability::known().collect(),
            last_report: LastReport {
                report: member.report(now),
                link: Link::Open(Duration::ZERO),
                probed_for: Duration::ZERO,
                is_fresh: true,
            },
        };
        self.store().poolers.iter().map(|(uid, member)| (uid.clone(), agent(member))).collect()
    }
}

fn obey(member: &mut Member, orders: &Orders, now: Duration) {
    member.heard_operator(now);
    if member.assignment() != Some(&orders.assignment)
        && member.consider(&orders.assignment) != Reception::Refuse
    {
        member.assign(orders.assignment.clone(), now);
    }
    if let Some(step) = member.begin(now) {
        let outcome = match step {
            Step::SelfElecting(SelfElectingStep::Launch) if orders.backend.is_none() => {
                Outcome::Launched(Launch::Waiting("the database has no primary yet".into()))
            }
            Step::SelfElecting(SelfElectingStep::Launch) => Outcome::Launched(Launch::Started),
            Step::Configure(_) => Outcome::Configured(ConfigStatus::InForce),
            _ => Outcome::Done,
        };
        member.finish(outcome, Data::Usable, now);
    }
    if member.wants_probes() {
        let details = orders.backend.as_ref().and_then(|it| it.pooler_pause).map(PeerDetails::PausedPooler);
        let peer = Peer { is_working: true, is_electable: true, details, ..Peer::default() };
        member.probed(Health::Peer { peer, has_followers: false, needs_reconcile: false }.into(), now);
    }
}
