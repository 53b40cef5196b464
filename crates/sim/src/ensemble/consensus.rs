//! A model of an engine that commits by majority. Each member goes by the member list in its own log, however old.

use ballast_model::{EngineId, MemberName};
use ballast_protocol::ensemble::{Change, JoinToken, ListedMember, majority};

use crate::{Violation, world::NODES};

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
pub struct Folder {
    pub id: EngineId,
    /// A bootstrap or a recovery begins a new one.
    history: usize,
    /// How much of that it holds.
    pub length: usize,
}

struct History {
    /// What its members know each other by.
    begun: JoinToken,
    /// For each committed entry, the member list from then on.
    lists: Vec<Vec<ListedMember>>,
}

#[derive(Default)]
pub struct Consensus {
    pub kind: Kind,
    histories: Vec<History>,
    pub folders: [Option<Folder>; NODES],
    /// Whether two servers both run, and reach each other.
    pub talk: [[bool; NODES]; NODES],
    pub leader: Option<usize>,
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

impl Consensus {
    fn list(&self, folder: &Folder) -> &[ListedMember] {
        // A fixed list is in the configuration, and not in the log.
        let known = if self.kind == Kind::Fixed { 1 } else { folder.length };
        self.histories[folder.history].lists[..known].last().map_or(&[], Vec::as_slice)
    }

    fn latest(&self, history: usize) -> &[ListedMember] {
        self.histories[history].lists.last().map_or(&[], Vec::as_slice)
    }

    fn with_data(&self) -> impl Iterator<Item = (usize, &Folder)> {
        self.folders.iter().enumerate().filter_map(|(index, folder)| Some((index, folder.as_ref()?)))
    }

    /// Those that vote in the newest history, and still have their data.
    pub fn voters_with_data(&self) -> impl Iterator<Item = usize> {
        let votes =
            |folder: &Folder| self.latest(folder.history).iter().any(|it| it.votes && it.id == folder.id);
        let is_newest = |folder: &Folder| folder.history + 1 == self.histories.len();
        self.with_data().filter(move |(_, folder)| is_newest(folder) && votes(folder)).map(|it| it.0)
    }

    pub fn fresh_id(&mut self) -> EngineId {
        self.ids += 1;
        self.ids.to_string().as_str().into()
    }

    /// Starts alone, with a new history.
    pub fn begin(&mut self, begun: JoinToken, index: usize, name: &MemberName, id: EngineId) {
        let lists = vec![vec![ListedMember { name: name.clone(), id: id.clone(), votes: true }]];
        self.folders[index] = Some(Folder { id, history: self.histories.len(), length: 1 });
        self.histories.push(History { begun, lists });
    }

    /// Makes sure of the history that a fixed list begins with, whichever member comes first.
    pub fn fix(&mut self, begun: JoinToken, names: &[MemberName]) {
        if self.histories.iter().all(|it| it.begun != begun) {
            let entry = |name: &MemberName| ListedMember {
                name: name.clone(),
                id: name.as_str().into(),
                votes: true,
            };
            self.histories.push(History { begun, lists: vec![names.iter().map(entry).collect()] });
        }
    }

    pub fn join(&mut self, begun: JoinToken, index: usize, id: EngineId, length: usize) {
        if let Some(history) = self.histories.iter().rposition(|it| it.begun == begun) {
            self.folders[index] = Some(Folder { id, history, length });
        }
    }

    /// The voters that `own` knows of and that have data.
    fn voters<'a>(&'a self, own: &'a Folder) -> impl Iterator<Item = (usize, &'a Folder)> {
        self.with_data().filter(|(_, other)| other.history == own.history && self.is_voter(own, &other.id))
    }

    fn is_voter(&self, own: &Folder, id: &EngineId) -> bool {
        self.list(own).iter().any(|it| it.votes && it.id == *id)
    }

    fn needed(&self, own: &Folder) -> usize {
        majority(self.list(own).iter().filter(|it| it.votes).count())
    }

    /// Whether `own` votes, and a majority of the voters that it knows of pass `test`.
    fn has_quorum(&self, own: &Folder, test: impl Fn(usize, &Folder) -> bool) -> bool {
        self.is_voter(own, &own.id)
            && self.voters(own).filter(|it| test(it.0, it.1)).count() >= self.needed(own)
    }

    /// The leader, if it can commit.
    pub fn serving(&self) -> Option<(usize, &Folder)> {
        let (leader, folder) = (self.leader?, self.folders[self.leader?].as_ref()?);
        self.has_quorum(folder, |other, _| self.talk[leader][other]).then_some((leader, folder))
    }

    pub fn member_list(&self) -> Option<&[ListedMember]> {
        self.serving().map(|(_, folder)| self.list(folder))
    }

    /// Whether it votes, if it hears a leader.
    pub fn following(&self, index: usize) -> Option<bool> {
        let ((leader, led), own) = (self.serving()?, self.folders[index].as_ref()?);
        let listed = self.list(led).iter().find(|it| it.id == own.id).map(|it| it.votes);
        let hears = own.history == led.history && self.talk[index][leader];
        let is_highest = || self.list(led).iter().all(|it| number(&it.id) < number(&own.id));
        let follows_unlisted = self.kind == Kind::Fixed || (self.kind == Kind::Numbered && is_highest());
        listed.or(follows_unlisted.then_some(false)).filter(|_| hears)
    }

    fn is_current(&self, folder: &Folder) -> bool {
        folder.length == self.histories[folder.history].lists.len()
    }

    pub fn catch_up(&mut self, index: usize) {
        if self.following(index).is_some()
            && let Some(folder) = &mut self.folders[index]
        {
            folder.length = self.histories[folder.history].lists.len();
        }
    }

    pub fn stand(&mut self, index: usize) -> Result<(), Violation> {
        let wins = |own: &&Folder| {
            self.has_quorum(own, |other, it| self.talk[index][other] && it.length <= own.length)
        };
        let Some(own) = self.folders[index].as_ref().filter(wins) else { return Ok(()) };
        if !self.is_current(own) {
            return Err(Violation::LostWrite(format!("m{index} is elected without every committed entry")));
        }
        (self.leader, self.proposal) = (Some(index), None);
        self.term += 1;
        Ok(())
    }

    /// Commits a write, with the proposed change if asked to, on the fewest members that may.
    pub fn commit(&mut self, with_proposal: bool, skipped: usize) {
        let Some((leader, folder)) = self.serving() else { return };
        let (history, mut list) = (folder.history, self.list(folder).to_vec());
        let others = Vec::from_iter(
            self.voters(folder).map(|it| it.0).filter(|it| *it != leader && self.talk[leader][*it]),
        );
        let holders = Vec::from_iter(
            others.into_iter().cycle().skip(skipped).take(self.needed(folder) - 1).chain([leader]),
        );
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
        self.histories[history].lists.push(list);
        for holder in holders {
            self.folders[holder].iter_mut().for_each(|it| it.length = self.histories[history].lists.len());
        }
    }

    /// Whatever runs or is cut, every member that could win a vote has all of one and the same history.
    pub fn check(&self) -> Result<(), Violation> {
        let mut winner = None;
        for (index, own) in
            self.with_data().filter(|(_, own)| self.has_quorum(own, |_, it| it.length <= own.length))
        {
            if let Some((other, _)) = winner.replace((index, own.history)).filter(|it| it.1 != own.history) {
                return Err(Violation::TwoQuorums(format!("those of m{other} and m{index}")));
            } else if !self.is_current(own) {
                return Err(Violation::LostWrite(format!(
                    "m{index} could be elected without every committed entry"
                )));
            }
        }
        Ok(())
    }
}
