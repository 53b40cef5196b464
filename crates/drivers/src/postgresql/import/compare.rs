//! Comparing a copy with a source that takes writes.
//!
//! The rows of a table are summed up in buckets, by their hashes. The copy is read at a moment between two moments of
//! the source. So a bucket that the source has not changed between those must be the same in the copy.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    guards::TABLES,
    link::Link,
    source::{Source, local},
};
use crate::postgresql::{Result, session::Session};

const BUCKETS: u32 = 1 << 14;
const ROUNDS: u8 = 5;
/// A row that came and went between the source's two moments makes a bucket seem wrong once.
const ROUNDS_TO_CONVICT: u8 = 3;

/// Each bucket's count and sum.
type Sums = BTreeMap<i64, String>;

/// The buckets of a table that have never been seen to agree, each with how often it was plainly wrong.
#[derive(Default)]
struct Doubts(Option<BTreeMap<i64, u8>>);

impl Doubts {
    fn note(&mut self, before: &Sums, copy: &Sums, after: &Sums) {
        let all =
            || BTreeSet::from_iter(before.keys().chain(copy.keys())).into_iter().map(|it| (*it, 0)).collect();
        self.0.get_or_insert_with(all).retain(|bucket, wrong| {
            let [before, copy, after] = [before, copy, after].map(|it| it.get(bucket));
            *wrong += u8::from(before == after);
            copy != before && copy != after
        });
    }

    fn are_settled(&self) -> bool {
        self.0.as_ref().is_some_and(BTreeMap::is_empty)
    }

    fn convict(&self) -> bool {
        self.0.iter().flat_map(BTreeMap::values).any(|wrong| *wrong >= ROUNDS_TO_CONVICT)
    }
}

/// Returns the names of the tables that differ.
pub async fn run(source: &Source, link: &Link) -> Result<Vec<String>> {
    // A dump may order the columns otherwise. The copy computes the generated ones itself.
    let queries = format!(
        "{TABLES} SELECT name, format('SELECT hash & {}, count(*) || '' '' || sum(hash) FROM \
         (SELECT hashtextextended(ROW(%s)::text COLLATE \"C\", 0) AS hash FROM ONLY %s %s OFFSET 0) it GROUP BY 1', \
         (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attname) FROM pg_attribute \
         WHERE attrelid = tables.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''), name, condition) FROM tables",
        BUCKETS - 1
    );
    let table = |row: &tokio_postgres::Row| Ok((row.try_get(0)?, row.try_get(1)?, Doubts::default()));
    let mut tables: Vec<(String, String, Doubts)> =
        link.source.rows(&queries, &[]).await?.iter().map(table).collect::<Result<_>>()?;
    for _ in 0..ROUNDS {
        if tables.is_empty() {
            break;
        }
        let before = Snapshot::take(source.session(&link.database).await?).await?;
        // A commit that has not waited for the disk is visible before it is sent.
        link.apply_up_to(&flush(&link.source).await?).await?;
        let copy = Snapshot::take(local(&link.database).await?).await?;
        let after = Snapshot::take(source.session(&link.database).await?).await?;
        for (_, query, doubts) in &mut tables {
            let (old, copied) = tokio::try_join!(before.sums(query), copy.sums(query))?;
            let new = if old == copied { old.clone() } else { after.sums(query).await? };
            doubts.note(&old, &copied, &new);
        }
        tables.retain(|(_, _, doubts)| !doubts.are_settled());
    }
    Ok(tables.into_iter().filter(|(_, _, doubts)| doubts.convict()).map(|(name, ..)| name).collect())
}

/// Has the source flush its log, and returns a position after every commit so far.
pub async fn flush(source: &Session) -> Result<String> {
    source.value("SELECT pg_logical_emit_message(true, 'ballast', '')::text", &[]).await
}

struct Snapshot(Session);

impl Snapshot {
    async fn take(session: Session) -> Result<Self> {
        session
            .execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT; SAVEPOINT unlocked")
            .await?;
        Ok(Self(session))
    }

    /// It lets go of the table, whose lock would hold up a `TRUNCATE`.
    async fn sums(&self, query: &str) -> Result<Sums> {
        let rows = self.0.scan(query).await?;
        self.0.execute("ROLLBACK TO unlocked").await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }
}

#[test]
fn a_bucket_is_wrong_only_if_it_never_agrees_and_the_source_keeps_it_still() {
    let convicts = |rounds: &[[&str; 3]]| {
        let mut doubts = Doubts::default();
        for round in rounds {
            let [before, copy, after] =
                round.map(|sum| Sums::from_iter((!sum.is_empty()).then(|| (7, sum.to_owned()))));
            doubts.note(&before, &copy, &after);
        }
        doubts.convict()
    };
    assert!(
        convicts(&[["a", "b", "a"]; 3]) && convicts(&[["a", "", "a"]; 3]) && convicts(&[["", "b", ""]; 3])
    );
    assert!(!convicts(&[["a", "b", "c"]; 5]));
    assert!(!convicts(&[["a", "b", "a"], ["a", "a", "a"], ["a", "b", "a"], ["a", "b", "a"]]));
}
