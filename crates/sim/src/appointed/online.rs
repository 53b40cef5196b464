//! Online upgrades. The last two nodes are for the new members. One entry of their log stands for all that they have imported.

use std::ops::Range;

use ballast_model::{Code, Import, ImportPurpose, Origin, Source, UpgradeStrategy};
use ballast_protocol::{
    Decision, GroupKind, Record, Requests, View,
    appointed::{CutOverFailure, ImportStage, ImportStatus},
    planner::{
        self,
        online::{self, BEGIN_AGAIN, DesiredOnline, NewMembers},
    },
};

use crate::{
    Tally, Violation,
    operator::{Object, Spec},
    volume::FIRST_MAJOR,
    world::{NODES, Server, World},
};

const NEW: Range<usize> = NODES - 2..NODES;

impl Spec {
    fn is_online(&self) -> bool {
        self.strategy == UpgradeStrategy::Online
    }

    pub fn most_replicas(&self) -> usize {
        if self.is_online() { NEW.start } else { NODES }
    }
}

/// These stand in for the group planner.
impl Object {
    fn has_new_group(&self) -> bool {
        self.record.as_ref().is_some_and(|it| it.online_upgrade.is_some())
    }

    pub fn wants(&self, node: usize) -> bool {
        if !self.spec.is_online() || !NEW.contains(&node) {
            return self.spec.wanted().contains(&node);
        }
        let name = |node| format!("m{node}").as_str().into();
        let must_stay = self.record.as_ref().map(|it| &it.assignment).is_some_and(|it| {
            NEW.into_iter().any(|new| it.primary_name() == Some(&name(new)))
                && it.members.contains_key(&name(node))
                && online::needs_new_members(it, &Vec::from_iter(self.spec.wanted().map(name)))
        });
        must_stay || (self.has_new_group() && node < NEW.start + self.spec.replicas)
    }

    /// The record whose assignment this node is sent.
    pub fn record_of(&self, node: usize) -> Option<&Record> {
        let record = self.record.as_deref()?;
        match &record.online_upgrade {
            Some(upgrade) if NEW.contains(&node) => upgrade.record.as_ref(),
            _ => Some(record),
        }
    }
}

impl World {
    pub fn run_online_upgrades(mut self) -> Result<Tally, Violation> {
        self.stored.edit(|spec| {
            spec.strategy = UpgradeStrategy::Online;
            spec.replicas = spec.replicas.min(spec.most_replicas());
        });
        self.run_upgrades()
    }

    /// It leaves the new members out of `view` while they are a group of their own.
    pub fn decide(&self, operator: usize, stored: Option<&Record>, view: &mut View) -> Decision {
        let object = self.operators[operator].cached();
        if !object.spec.is_online() {
            return planner::decide(stored, view);
        }
        let names = &NEW.map(|it| self.nodes[it].name.clone()).collect::<std::collections::BTreeSet<_>>();
        view.wanted =
            (0..NODES).filter(|it| object.wants(*it)).map(|it| self.nodes[it].name.clone()).collect();
        // A report may arrive after its pod and volume have gone.
        view.reports.retain(|name, _| !names.contains(name) || view.with_volumes.contains(name));
        let source = stored
            .and_then(|it| it.assignment.primary_name())
            .filter(|_| object.has_new_group() && object.desired_upgrade().is_some());
        let new_view = source.map(|primary| {
            let source =
                Source { host: primary.to_string(), port: 5432, user: "replicator".into(), slot: None };
            let mut new = View {
                kind: GroupKind::Appointed { pooler_pauses: Vec::new(), upgrade: None },
                origin: Origin::Import(
                    Import { source, purpose: ImportPurpose::Upgrade, options: Default::default() }.into(),
                ),
                requests: Requests { paused: view.requests.paused, ..Requests::default() },
                ..view.clone()
            };
            for (view, is_new) in [(&mut new, true), (&mut *view, false)] {
                view.wanted.retain(|it| names.contains(it) == is_new);
                view.with_volumes.retain(|it| names.contains(it) == is_new);
                view.reports.retain(|it, _| names.contains(it) == is_new);
                view.departing.retain(|it, _| names.contains(it) == is_new);
            }
            new
        });
        let desired = object.desired_upgrade().map(|upgrade| DesiredOnline {
            upgrade,
            from_image: None,
            to_image: None,
            obstacle: None,
        });
        online::decide(stored, view, &NewMembers { names, desired, view: new_view.as_ref() })
    }

    pub fn major_of_new_data(&self, index: usize) -> u32 {
        let upgrade = self.stored.record.as_ref().and_then(|it| it.online_upgrade.as_ref());
        let is_new = self.assignment(index).is_some_and(|it| it.is_importing_for_upgrade());
        let of_component = || self.kubernetes.as_ref()?.database()?.spec.version.major();
        upgrade
            .and_then(|it| it.version.major())
            .filter(|_| is_new)
            .or_else(of_component)
            .unwrap_or(FIRST_MAJOR)
    }

    /// What a primary's driver does about its import in one look.
    pub fn run_import(&mut self, index: usize) -> Option<ImportStatus> {
        let assignment = self.assignment(index)?;
        let (stage, source) =
            (assignment.import?, self.index_of(&assignment.origin.import()?.source.host.as_str().into())?);
        let Server::Primary(primary) = &self.nodes[index].server else { return None };
        let is_up = matches!(self.nodes[source].server, Server::Primary(_))
            && !self.is_frozen(source)
            && self.connects(index, source);
        let (epoch, drained) = (primary.acks.epoch, primary.drained);
        let copies = |end| {
            primary
                .acks
                .from
                .iter()
                .filter(|it| primary.flushed.get(*it).is_some_and(|it| *it >= end))
                .count()
        };
        let (imported, status) = match (stage, drained) {
            (ImportStage::CuttingOver(request), Some((done, end))) if done == request => {
                return (copies(end) >= primary.acks.copies).then_some(ImportStatus::Drained(request));
            }
            (ImportStage::CuttingOver(request), _) if !is_up || self.mishap(6) => {
                return Some(ImportStatus::CutOverFailed(CutOverFailure {
                    request,
                    evidence: "it went wrong".into(),
                }));
            }
            (ImportStage::CuttingOver(_), _) => (self.log(source)?.to_vec(), None),
            (ImportStage::Following, _) if !is_up => {
                return Some(ImportStatus::Obstructed("no answer".into()));
            }
            // While it follows, it may begin its copy again at any moment.
            (ImportStage::Following, Some(_)) => (Vec::new(), Some(ImportStatus::Comparing)),
            (ImportStage::Following, None) => {
                return Some(ImportStatus::Following { lag_seconds: self.mishap(10).into() });
            }
            (ImportStage::Complete | ImportStage::Cancelled, _) => return Some(ImportStatus::Released),
        };
        let end = self.append(index, epoch) as u64;
        self.promise.imports.insert(self.tally.steps, imported);
        if let Server::Primary(primary) = &mut self.nodes[index].server {
            primary.drained =
                if let ImportStage::CuttingOver(request) = stage { Some((request, end)) } else { None };
        }
        status
    }

    /// While the group serves, the group planner deletes the old volumes, and those of new members that have left.
    pub fn delete_spent_volume(&mut self, index: usize) {
        let Some(record) = self.stored.record.as_ref().filter(|_| self.stored.spec.is_online()) else {
            return;
        };
        let (node, assignment) = (&self.nodes[index], &record.assignment);
        let Some(volume) = &node.volume else { return };
        let is_superseded = volume.assignment.as_ref().is_some_and(|it| assignment.supersedes(it));
        let has_left = NEW.contains(&index)
            && !self.stored.wants(index)
            && self.stored.record_of(index).is_some_and(|it| !it.assignment.members.contains_key(&node.name))
            && node.agent.is_none();
        let primary = assignment
            .primary_name()
            .and_then(|it| self.index_of(it))
            .filter(|it| self.id(*it).as_ref() == assignment.primary());
        let serves = primary.is_some_and(|it| matches!(&self.nodes[it].server, Server::Primary(it) if it.open && it.acks.epoch == assignment.epoch()));
        if (is_superseded || has_left) && serves && !self.mishap(2) {
            self.tally.upgrades += u64::from(is_superseded);
            self.delete_volume(index);
        }
    }

    fn delete_volume(&mut self, index: usize) {
        self.trace(format_args!("m{index}'s volume is deleted"));
        self.kill_container(index);
        self.nodes[index].volume = None;
        self.operators.iter_mut().for_each(|it| it.forget(index));
    }

    pub fn has_leftovers(&self, record: &Record) -> bool {
        let has_volume = |it: usize| self.nodes[it].volume.is_some();
        self.stored.spec.is_online()
            && (record.assignment.as_source.is_some() || NEW.into_iter().any(has_volume))
    }

    pub fn is_cut_over_in_doubt(&self) -> bool {
        self.operators[0]
            .blockers
            .iter()
            .any(|it| it.code == Code::ForeignData && it.evidence.contains("cut-over"))
    }

    /// Neither remedy accepts any loss. Returns false if no blocker has one of them.
    pub fn follow_upgrade_remedy(&mut self) -> bool {
        if self.is_cut_over_in_doubt() {
            NEW.for_each(|it| self.delete_volume(it));
        } else if self.operators[0].blockers.iter().any(|it| it.remedy == BEGIN_AGAIN) {
            self.change_major(0);
        } else {
            return false;
        }
        true
    }
}
