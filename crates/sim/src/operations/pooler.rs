//! The pooler's pods. Their agents are the real state machine, over a server that never fails and has no clients.

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use ballast_api::labels;
use ballast_member::{Data, Health, Member, Outcome, Reception, Step};
use ballast_model::{Capability, Incarnation, MemberId, Peer, Uptake, protocol::Orders};
use ballast_plan::{
    group::Agent,
    protocol::{Heard, Link},
};
use kube::ResourceExt;

use super::{
    kubelet::report_on,
    store::{DATABASE, edit},
};
use crate::world::World;

impl World {
    pub(super) fn run_poolers(&mut self) {
        let (now, random, store) = (self.now, self.rng.u64(..), self.store());
        for (index, pod) in store.pods.clone().into_iter().enumerate() {
            let Some(component) = pod.labels().get(labels::COMPONENT).filter(|it| *it != DATABASE) else {
                continue;
            };
            let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
            if pod.metadata.deletion_timestamp.is_some() {
                store.pods.retain(|it| it.name_any() != name);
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
            edit(&mut store.pods, &name, |pod| report_on(pod, Some(member.is_ready(now))));
        }
    }

    /// By the UID of the pod.
    pub(super) fn pooler_agents(&mut self) -> BTreeMap<String, Agent> {
        let now = self.now;
        let agent = |member: &Member| Agent {
            address: Ipv4Addr::LOCALHOST.into(),
            capabilities: Capability::ALL.iter().copied().collect(),
            heard: Heard {
                report: member.report(now),
                link: Link::Open(Duration::ZERO),
                probed_for: Duration::ZERO,
                vouched: true,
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
            Step::Launch if orders.backend.is_none() => {
                Outcome::Waiting("the database has no primary yet".into())
            }
            Step::Configure(_) => Outcome::Configured(Uptake::InForce),
            _ => Outcome::Done,
        };
        member.finish(outcome, Data::Usable, now);
    }
    if member.wants_probes() {
        let hushed = orders.backend.as_ref().and_then(|it| it.hush);
        let peer = Peer { is_working: true, is_electable: true, hushed, ..Peer::default() };
        member.probed(Health::Peer { peer, has_followers: false, has_chores: false }.into(), now);
    }
}
