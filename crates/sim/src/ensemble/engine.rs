//! A model of an engine that commits by majority. Each node goes by the member list in its own log, however old.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{
    EngineId, MemberName,
    ensemble::{Change, Entry, majority},
};

use crate::Violation;

/// What is in a member's data folder.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: EngineId,
    /// A founding or a recovery begins a new one.
    pub history: usize,
    /// How much of that it holds.
    pub length: usize,
}

/// For each committed entry, the member list from then on.
type History = Vec<Vec<Entry>>;

#[derive(Default)]
pub struct Engine {
    histories: Vec<History>,
    pub nodes: BTreeMap<MemberName, Node>,
    pub running: BTreeSet<MemberName>,
    pub cut: BTreeSet<MemberName>,
    pub leader: Option<MemberName>,
    pub term: u64,
    /// It may be committed long after its order was withdrawn.
    pub proposal: Option<Change>,
    ids: u32,
    pub removals: u64,
    pub changes: u64,
}

impl Engine {
    fn list(&self, node: &Node) -> &[Entry] {
        self.histories[node.history][..node.length].last().map_or(&[], Vec::as_slice)
    }

    fn latest(&self, history: usize) -> &[Entry] {
        self.histories[history].last().map_or(&[], Vec::as_slice)
    }

    fn fresh_id(&mut self) -> EngineId {
        self.ids += 1;
        self.ids.to_string().as_str().into()
    }

    pub fn begin_history(&mut self, name: &MemberName) {
        let id = self.fresh_id();
        self.histories.push(vec![vec![Entry { name: name.clone(), id: id.clone(), votes: true }]]);
        self.nodes.insert(name.clone(), Node { id, history: self.histories.len() - 1, length: 1 });
    }

    pub fn join(&mut self, name: &MemberName, id: EngineId) {
        let history = self.histories.iter().rposition(|it| it.iter().flatten().any(|entry| entry.id == id));
        self.nodes.extend(history.map(|history| (name.clone(), Node { id, history, length: 0 })));
    }

    /// The voters that `node` knows of and that have data, among those that pass `test`, if they are a majority.
    fn quorum(
        &self,
        node: &Node,
        list: &[Entry],
        test: impl Fn(&MemberName, &Node) -> bool,
    ) -> Option<BTreeSet<&MemberName>> {
        let voters = || list.iter().filter(|it| it.votes);
        let is_voter = |other: &Node| other.history == node.history && voters().any(|it| it.id == other.id);
        let found: BTreeSet<_> = self
            .nodes
            .iter()
            .filter(|(name, it)| is_voter(it) && test(name, it))
            .map(|(name, _)| name)
            .collect();
        (is_voter(node) && found.len() >= majority(voters().count())).then_some(found)
    }

    fn talk(&self, one: &MemberName, other: &MemberName) -> bool {
        self.running.contains(one)
            && self.running.contains(other)
            && self.cut.contains(one) == self.cut.contains(other)
    }

    /// The leader, if it can commit.
    pub fn serving(&self) -> Option<(&MemberName, &Node)> {
        let (name, node) = self.nodes.get_key_value(self.leader.as_ref()?)?;
        self.quorum(node, self.list(node), |other, _| self.talk(name, other)).map(|_| (name, node))
    }

    pub fn roll(&self) -> Option<Vec<Entry>> {
        self.serving().map(|(_, node)| self.list(node).to_vec())
    }

    /// Its entry, if it hears a leader.
    pub fn following(&self, name: &MemberName) -> Option<&Entry> {
        let ((leader, led), node) = (self.serving()?, self.nodes.get(name)?);
        self.list(led)
            .iter()
            .find(|it| it.id == node.id && node.history == led.history && self.talk(name, leader))
    }

    pub fn is_current(&self, name: &MemberName) -> bool {
        self.nodes.get(name).is_some_and(|it| it.length == self.histories[it.history].len())
    }

    pub fn catch_up(&mut self, name: &MemberName) {
        if self.following(name).is_some()
            && let Some(node) = self.nodes.get_mut(name)
        {
            node.length = self.histories[node.history].len();
        }
    }

    pub fn stand(&mut self, name: &MemberName) -> Result<(), Violation> {
        let Some(node) = self.nodes.get(name) else { return Ok(()) };
        if self
            .quorum(node, self.list(node), |other, it| self.talk(name, other) && it.length <= node.length)
            .is_none()
        {
            return Ok(());
        }
        if !self.is_current(name) {
            return Err(Violation::LostWrite(format!("{name} is elected without every committed entry")));
        }
        (self.leader, self.proposal) = (Some(name.clone()), None);
        self.term += 1;
        Ok(())
    }

    pub fn propose(&mut self, change: Change) {
        self.proposal.get_or_insert(change);
    }

    /// Commits a write, with the proposed change if asked to, on the fewest members that may.
    pub fn commit(&mut self, with_proposal: bool, skipped: usize) -> bool {
        let Some((leader, node)) = self.serving() else { return false };
        let (history, mut list) = (node.history, self.list(node).to_vec());
        let others = self
            .quorum(node, &list, |other, _| self.talk(leader, other))
            .into_iter()
            .flatten()
            .filter(|it| *it != leader);
        let needed = majority(list.iter().filter(|it| it.votes).count()) - 1;
        let others: Vec<&MemberName> = others.collect();
        let holders: Vec<MemberName> =
            others.into_iter().cycle().skip(skipped).take(needed).chain([leader]).cloned().collect();
        match self.proposal.take_if(|_| with_proposal) {
            Some(Change::Enrol(name)) if list.iter().all(|it| it.name != name) => {
                list.push(Entry { name, id: self.fresh_id(), votes: false })
            }
            Some(Change::Promote(id)) => list.iter_mut().for_each(|it| it.votes |= it.id == id),
            Some(Change::Remove(id)) => {
                list.retain(|it| it.id != id);
                self.removals += 1;
            }
            _ => {}
        }
        self.changes += u64::from(list != self.latest(history));
        self.histories[history].push(list);
        for (_, node) in self.nodes.iter_mut().filter(|(name, _)| holders.contains(name)) {
            node.length = self.histories[history].len();
        }
        true
    }

    /// Whatever runs or is cut, every quorum that some node could win must be one of the newest history.
    pub fn check(&self) -> Result<(), Violation> {
        let could_win = |node: &Node| self.quorum(node, self.list(node), |_, it| it.length <= node.length);
        let quorums: Vec<_> =
            self.nodes.values().filter_map(|node| Some((node.history, could_win(node)?))).collect();
        match quorums.iter().find(|(history, _)| quorums.iter().any(|(other, _)| other != history)) {
            Some(_) => Err(Violation::TwoQuorums(format!("{quorums:?}"))),
            None => match self
                .nodes
                .iter()
                .find(|(name, node)| !self.is_current(name) && could_win(node).is_some())
            {
                Some((name, _)) => Err(Violation::LostWrite(format!(
                    "{name} could be elected without every committed entry"
                ))),
                None => Ok(()),
            },
        }
    }
}
