//! A model of an engine that commits by majority. Each node goes by the member list in its own log, however old.

use std::collections::{BTreeMap, BTreeSet};

use ballast_model::{EngineId, MemberName};
use ballast_protocol::ensemble::{Change, JoinToken, ListedMember, majority};

use crate::Violation;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    /// As etcd: it lists learners too, picks the ids, and its leader hands over.
    #[default]
    Listing,
    /// As ZooKeeper: only voters are listed, any higher number may follow, and a leader removes itself.
    Numbered,
    /// As ZooKeeper 3.4: the list never changes, and whoever runs under a name's number votes.
    Fixed,
}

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
type History = Vec<Vec<ListedMember>>;

#[derive(Default)]
pub struct Engine {
    pub kind: Kind,
    histories: Vec<History>,
    /// For each history, what its members know each other by.
    begun: Vec<JoinToken>,
    pub nodes: BTreeMap<MemberName, Node>,
    pub running: BTreeSet<MemberName>,
    pub cut: BTreeSet<MemberName>,
    pub leader: Option<MemberName>,
    pub term: u64,
    /// It may be committed long after its order was withdrawn.
    pub proposal: Option<(Change, MemberName)>,
    ids: u32,
    pub removals: u64,
    pub changes: u64,
}

fn number(id: &EngineId) -> Option<u32> {
    id.as_str().parse().ok()
}

impl Engine {
    pub fn new(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    fn list(&self, node: &Node) -> &[ListedMember] {
        // A fixed list is in the configuration, and not in the log.
        let known = if self.kind == Kind::Fixed { 1 } else { node.length };
        self.histories[node.history][..known].last().map_or(&[], Vec::as_slice)
    }

    fn latest(&self, history: usize) -> &[ListedMember] {
        self.histories[history].last().map_or(&[], Vec::as_slice)
    }

    /// Those that vote in the newest history, and still have their data.
    pub fn voters_with_data(&self) -> impl Iterator<Item = &MemberName> {
        let votes = |node: &Node| self.latest(node.history).iter().any(|it| it.votes && it.id == node.id);
        let is_newest = |node: &Node| node.history + 1 == self.histories.len();
        self.nodes.iter().filter(move |(_, node)| is_newest(node) && votes(node)).map(|(name, _)| name)
    }

    pub fn fresh_id(&mut self) -> EngineId {
        self.ids += 1;
        self.ids.to_string().as_str().into()
    }

    /// Starts alone, with a new history.
    pub fn begin(&mut self, begun: JoinToken, name: &MemberName, id: EngineId) {
        self.histories.push(vec![vec![ListedMember { name: name.clone(), id: id.clone(), votes: true }]]);
        self.begun.push(begun);
        self.nodes.insert(name.clone(), Node { id, history: self.histories.len() - 1, length: 1 });
    }

    /// Makes sure of the history that a fixed list begins with, whichever member comes first.
    pub fn fix(&mut self, begun: JoinToken, names: &[MemberName]) {
        if !self.begun.contains(&begun) {
            let entry = |name: &MemberName| ListedMember {
                name: name.clone(),
                id: name.as_str().into(),
                votes: true,
            };
            self.histories.push(vec![names.iter().map(entry).collect()]);
            self.begun.push(begun);
        }
    }

    pub fn join(&mut self, begun: JoinToken, name: &MemberName, id: EngineId, length: usize) {
        let history = self.begun.iter().rposition(|it| *it == begun);
        self.nodes.extend(history.map(|history| (name.clone(), Node { id, history, length })));
    }

    /// The voters that `node` knows of and that have data, among those that pass `test`, if they are a majority.
    fn quorum(
        &self,
        node: &Node,
        list: &[ListedMember],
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

    pub fn member_list(&self) -> Option<Vec<ListedMember>> {
        self.serving().map(|(_, node)| self.list(node).to_vec())
    }

    /// Whether it votes, if it hears a leader.
    pub fn following(&self, name: &MemberName) -> Option<bool> {
        let ((leader, led), node) = (self.serving()?, self.nodes.get(name)?);
        let listed = self.list(led).iter().find(|it| it.id == node.id).map(|it| it.votes);
        let hears = node.history == led.history && self.talk(name, leader);
        let is_highest = || self.list(led).iter().all(|it| number(&it.id) < number(&node.id));
        let follows_unlisted = self.kind == Kind::Fixed || (self.kind == Kind::Numbered && is_highest());
        listed.or(follows_unlisted.then_some(false)).filter(|_| hears)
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

    pub fn propose(&mut self, change: Change, name: MemberName) {
        self.proposal.get_or_insert((change, name));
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
            Some((Change::AddLearner(_), name)) if list.iter().all(|it| it.name != name) => {
                list.push(ListedMember { name, id: self.fresh_id(), votes: false })
            }
            Some((Change::Promote(id), name)) if self.kind == Kind::Numbered => {
                list.retain(|it| it.id != id);
                list.push(ListedMember { name, id, votes: true });
            }
            Some((Change::Promote(id), _)) => list.iter_mut().for_each(|it| it.votes |= it.id == id),
            Some((Change::Remove(id), _)) => {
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
