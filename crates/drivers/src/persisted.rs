//! Settings that a statement has made on the primary, which neither PostgreSQL nor MySQL replicates.
//!
//! A replica takes on each change that it sees the primary make, and keeps what was set on itself alone.

use std::{collections::BTreeSet, io, path::PathBuf};

use ballast_model::Parameters;

use crate::{Context, files};

pub struct Persisted {
    file: PathBuf,
    /// The primary's, as this member last knew them. They are its own while it is primary.
    known: Parameters,
    /// The primary's settings that this member has last taken on as a replica.
    followed: Option<Parameters>,
}

/// A setting and its new value. It is to be reset if it has none.
pub type Change<'a> = (&'a str, Option<&'a str>);

impl Persisted {
    pub fn new(file: PathBuf) -> Self {
        Self { known: Default::default(), file, followed: None }
    }

    pub fn read(file: PathBuf) -> io::Result<Self> {
        Ok(Self { known: files::read_json(&file)?.unwrap_or_default(), ..Self::new(file) })
    }

    /// Nothing, unless there is news of the primary's. Call [`Self::follow`] once they are made.
    pub fn changes<'a>(&'a self, own: &Parameters, context: &'a Context) -> Option<Vec<Change<'a>>> {
        let theirs = context
            .persisted
            .as_ref()
            .filter(|it| Some(*it) != self.followed.as_ref() && !context.is_paused())?;
        let changed =
            differing(theirs, &self.known).into_iter().filter(|name| own.get(*name) != theirs.get(*name));
        Some(changed.map(|name| (name, theirs.get(name).map(String::as_str))).collect())
    }

    pub fn follow(&mut self, context: &Context) -> io::Result<()> {
        context.persisted.iter().try_for_each(|theirs| self.note(theirs))?;
        self.followed.clone_from(&context.persisted);
        Ok(())
    }

    /// On a primary, with its own.
    pub fn note(&mut self, primarys: &Parameters) -> io::Result<()> {
        if self.known != *primarys {
            files::write(&self.file, serde_json::to_vec_pretty(primarys)?)?;
            self.known.clone_from(primarys);
        }
        Ok(())
    }

    /// On a replica: the evidence that a failover would change a setting. Values may be secret, and are left out.
    pub fn difference(&self, own: &Parameters, statement: &str) -> Option<String> {
        let names = Vec::from_iter(differing(own, self.followed.as_ref().and(Some(&self.known))?)).join(", ");
        (!names.is_empty())
            .then(|| format!("{statement} has left it with other settings than the primary: {names}"))
    }
}

fn differing<'a>(one: &'a Parameters, other: &'a Parameters) -> BTreeSet<&'a str> {
    one.keys()
        .chain(other.keys())
        .filter(|name| one.get(*name) != other.get(*name))
        .map(String::as_str)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(all: &[(&str, &str)]) -> Parameters {
        all.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect()
    }

    #[test]
    fn a_replica_takes_on_the_primarys_changes_and_keeps_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("persisted.json");
        Persisted::read(file.clone()).unwrap().note(&settings(&[("reset", "1"), ("same", "1")])).unwrap();
        let mut persisted = Persisted::read(file).unwrap();
        let context =
            Context { persisted: Some(settings(&[("new", "2"), ("same", "1")])), ..Context::default() };
        let own = settings(&[("own", "3"), ("reset", "1"), ("same", "9")]);
        assert_eq!(persisted.changes(&own, &context).unwrap(), [("new", Some("2")), ("reset", None)]);
        persisted.follow(&context).unwrap();
        let own = settings(&[("new", "2"), ("own", "3"), ("same", "9")]);
        assert_eq!(persisted.changes(&own, &context), None);
        assert!(persisted.difference(&own, "It").unwrap().ends_with(": own, same"));
    }
}
