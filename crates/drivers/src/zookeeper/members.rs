//! The member list, as ZooKeeper writes it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ballast_engines::zookeeper::{CLIENT_PORT, ELECTION_PORT, QUORUM_PORT};
use ballast_model::{EngineId, MemberName, Parameters};
use ballast_protocol::ensemble::ListedMember;

use super::{config::plain_address, layout::numbered};
use crate::{entry::Place, files};

const STEM: &str = "zoo.cfg.dynamic.";
/// No fixed list has it, so no quorum counts the server that runs under it.
const OBSERVER: usize = 255;

fn address(name: &MemberName, domain: &str) -> String {
    format!("{name}.{domain}:{QUORUM_PORT}:{ELECTION_PORT}")
}

pub fn line(id: &EngineId, name: &MemberName, domain: &str) -> String {
    format!("server.{id}={}:participant;{}", address(name, domain), plain_address())
}

/// An entry that is no pod of this group goes by its address.
pub fn parse(list: &str, domain: &str) -> Vec<ListedMember> {
    let entry = |line: &str| {
        let (id, server) = line.strip_prefix("server.")?.split_once('=')?;
        let name = server.split_once(&format!(".{domain}:")).map_or(server, |it| it.0);
        Some(ListedMember { name: name.into(), id: id.into(), votes: !server.contains(":observer") })
    };
    list.lines().filter_map(entry).collect()
}

/// The last list that the server has stored, with its version.
pub fn stored(folder: &Path) -> io::Result<Option<(u64, PathBuf)>> {
    Ok(numbered(folder, STEM)?.pop())
}

pub fn forget(folder: &Path) -> io::Result<()> {
    let lists = files::names_in(folder)?.into_iter().filter(|name| name.starts_with(STEM));
    lists.into_iter().try_for_each(|name| files::remove(&folder.join(name)))
}

/// The file to start with. A server must be on its own list, so a learner gets one of version 0, which the first
/// word from any voter replaces. It has no other learner on it, with which it could make a quorum.
pub fn dynamic_file(folder: &Path, own: &EngineId, place: Place, domain: &str) -> io::Result<PathBuf> {
    if let Some((_, file)) = stored(folder)?.filter(|(version, _)| *version > 0)
        && parse(&fs::read_to_string(&file).map_err(files::naming(&file))?, domain)
            .iter()
            .any(|it| it.id == *own)
    {
        return Ok(file);
    }
    let entries =
        place.ensemble.entries.iter().filter(|it| it.holder.is_some() && (it.votes || *it == place.entry));
    let lines = entries.filter_map(|entry| Some(line(&entry.number()?, &entry.name, domain) + "\n"));
    let file = folder.join(format!("{STEM}0"));
    files::write(&file, lines.collect::<String>()).map(|()| file)
}

/// The number that this member runs under, and its part of `zoo.cfg`.
pub fn fixed(place: Place, domain: &str) -> (usize, Parameters) {
    let servers = || (1..).zip(&place.ensemble.fixed);
    let mut listed: Parameters =
        servers().map(|(id, name)| (format!("server.{id}"), address(name, domain))).collect();
    listed.insert("clientPort".into(), CLIENT_PORT.to_string());
    if let Some((id, _)) = servers().find(|(_, name)| place.entry.votes && **name == place.entry.name) {
        return (id, listed);
    }
    listed.insert(format!("server.{OBSERVER}"), address(&place.entry.name, domain) + ":observer");
    listed.insert("peerType".into(), "observer".into());
    (OBSERVER, listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_of_this_group_names_a_member() {
        let list = format!(
            "{}\nserver.9=b:1:2:observer;3\nversion=100000000",
            line(&"4".into(), &"a-0".into(), "a.svc")
        );
        let entry = |name: &str, id: &str, votes| ListedMember { name: name.into(), id: id.into(), votes };
        assert_eq!(parse(&list, "a.svc"), [entry("a-0", "4", true), entry("b:1:2:observer;3", "9", false)]);
    }

    proptest::proptest! {
        #[test]
        fn a_member_is_found_among_any_other_lines(name in "[a-z][a-z0-9-]{0,20}", id in "[0-9]{1,3}", noise in "(server\\.)?[ -~]{0,30}") {
            let (name, id) = (MemberName::from(name.as_str()), EngineId::from(id.as_str()));
            let list = format!("{noise}\n{}", line(&id, &name, "a.svc"));
            assert_eq!(parse(&list, "a.svc").pop(), Some(ListedMember { name, id, votes: true }));
        }
    }
}
