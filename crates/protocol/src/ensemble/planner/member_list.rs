//! Bringing the record's entries into line with the engine's own list.

use super::view::EnsembleView;
use crate::ensemble::{ListedMember, MemberEntry, MemberList};

/// The list that the leader read under the current assignment. An older one could lack a member that has joined since.
pub fn current<'a>(group: &EnsembleView<'a>) -> Option<&'a MemberList> {
    let mut lists =
        group.ensemble.entries.iter().filter_map(|entry| group.server(entry)?.1.member_list.as_ref());
    lists.find(|list| list.version == group.assignment.version)
}

pub fn reconcile(known: &[MemberEntry], list: &MemberList) -> Vec<MemberEntry> {
    let is_new = |listed: &&ListedMember| known.iter().all(|entry| entry.id.as_ref() != Some(&listed.id));
    let mut new: Vec<&ListedMember> = list.listed.iter().filter(is_new).collect();
    let follow = |entry: &MemberEntry| match &entry.id {
        Some(id) => list
            .listed
            .iter()
            .find(|it| it.id == *id)
            .map(|it| MemberEntry { votes: it.votes, ..entry.clone() }),
        // A joiner never takes the id of a voter: whoever had that id may have voted.
        None => {
            let listed = new.extract_if(.., |it| it.name == entry.name && it.votes == entry.votes).next();
            Some(MemberEntry { id: listed.map(|it| it.id.clone()), ..entry.clone() })
        }
    };
    let mut entries: Vec<MemberEntry> = known.iter().filter_map(follow).collect();
    let unknown = |it: &ListedMember| MemberEntry {
        name: it.name.clone(),
        id: Some(it.id.clone()),
        votes: it.votes,
        holder: None,
    };
    entries.extend(new.into_iter().map(unknown));
    entries
}
