//! The archive of a log. Its objects' names say all that there is to know of them, so it has no index to keep right.

use std::io;

use ballast_model::{
    Epoch, Position,
    backup::{Coverage, Extent, Object, Stretch, Vault},
};
use jiff::Timestamp;

use crate::{
    Gateway, Keys, Writer, fresh_take, suffix,
    writing::{self, Form, Part},
};

const FORMAT: &str = "v1";

/// A stretch of the log, as it was stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    /// Where its contents begin, which may be before what is to be taken from it.
    pub start: Position,
    pub stretch: Stretch,
    pub parts: Vec<Object>,
}

/// Every name of a piece that ends at `position` or later comes after this.
pub fn name_before(position: Position) -> String {
    format!("{:08x}-{:016x}", position.epoch.0, position.offset)
}

pub(crate) fn stem(Stretch { from, to, through }: Stretch) -> String {
    let through = through.map_or(0, Timestamp::as_millisecond);
    format!("{}_{}_{through:013}_{}_{FORMAT}", name_before(to), name_before(from), fresh_take())
}

pub(crate) fn stretch_of(stem: &str) -> Option<Stretch> {
    let position = |text: &str| {
        let (epoch, offset) = text.split_once('-')?;
        Some(Position {
            epoch: Epoch(u32::from_str_radix(epoch, 16).ok()?),
            offset: u64::from_str_radix(offset, 16).ok()?,
        })
    };
    let [to, from, through, _, FORMAT] = stem.split('_').collect::<Vec<_>>()[..] else { return None };
    let through =
        Timestamp::from_millisecond(through.parse().ok()?).ok().filter(|it| *it > Timestamp::UNIX_EPOCH);
    Some(Stretch { from: position(from)?, to: position(to)?, through })
}

/// Its piece's stem and stretch, its number, whether it is the last, and its checksum.
fn parse(name: &str) -> Option<(&str, Stretch, usize, bool, &str)> {
    let [stem, number, mark, sha256] = *name.split('.').collect::<Vec<_>>().first_chunk()?;
    Some((stem, stretch_of(stem)?, number.parse().ok()?, mark == "last", sha256))
}

pub async fn store(
    gateway: &Gateway,
    vault: &Vault,
    keys: &Keys,
    stretch: Stretch,
    write: Writer<()>,
) -> io::Result<()> {
    let (stem, suffix) = (format!("{}/{}", vault.log(), stem(stretch)), suffix(keys.encrypt()));
    let name = |it: &Part| {
        format!("{stem}.{:05}.{}.{}{suffix}", it.number, if it.is_last { "last" } else { "more" }, it.sha256)
    };
    writing::store(gateway, keys, (Form::Plain, write), name).await.map(drop)
}

/// Puts names that come in order together, and passes over pieces that lack a part.
#[derive(Default)]
struct Assembly {
    stem: String,
    parts: Vec<Object>,
}

impl Assembly {
    fn add(&mut self, folder: &str, name: &str) -> Option<Piece> {
        let (stem, stretch, number, is_last, sha256) = parse(name)?;
        if stem != self.stem {
            *self = Self { stem: stem.to_owned(), parts: Vec::new() };
        }
        self.parts.push(Object { key: format!("{folder}/{name}"), sha256: sha256.to_owned() });
        (is_last && number == self.parts.len()).then(|| Piece {
            start: stretch.from,
            stretch,
            parts: std::mem::take(&mut self.parts),
        })
    }
}

async fn each_piece(
    gateway: &Gateway,
    vault: &Vault,
    mut after: Option<String>,
    mut visit: impl FnMut(Piece),
) -> io::Result<()> {
    let (mut assembly, folder) = (Assembly::default(), vault.log());
    loop {
        let mut page = gateway.page(&folder, after.as_deref()).await?;
        page.iter().filter_map(|it| assembly.add(&folder, &it.name)).for_each(&mut visit);
        let Some(last) = page.pop() else { return Ok(()) };
        after = Some(last.name);
    }
}

/// Adds what has been stored since `known` was read.
pub async fn read_on(gateway: &Gateway, vault: &Vault, known: &Coverage) -> io::Result<Coverage> {
    let mut coverage = known.clone();
    each_piece(gateway, vault, known.end().map(name_before), |piece| coverage.add(piece.stretch)).await?;
    // A new primary first stores what is left of earlier epochs, and those names come earlier.
    if known.end().zip(coverage.end()).is_some_and(|(before, now)| before.epoch != now.epoch) {
        coverage = Coverage::default();
        each_piece(gateway, vault, None, |piece| coverage.add(piece.stretch)).await?;
    }
    Ok(coverage)
}

/// What to replay on a full backup. Each piece's stretch is cut down to what is to be taken from it.
pub(crate) async fn after(
    gateway: &Gateway,
    vault: &Vault,
    base: &Extent,
    until: Option<Timestamp>,
) -> io::Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    each_piece(gateway, vault, Some(name_before(base.from)), |piece| pieces.push(piece)).await?;
    sequence(pieces, base, until).map_err(|end| gap(gateway, vault, end))
}

pub(crate) fn gap(gateway: &Gateway, vault: &Vault, end: Position) -> io::Error {
    let (folder, name) = (gateway.path(&vault.log()), name_before(end));
    io::Error::other(format!(
        "the log ends too soon: the object that goes on from {name} is missing from {folder}"
    ))
}

/// Fails with where the log breaks off.
fn sequence(mut pieces: Vec<Piece>, base: &Extent, until: Option<Timestamp>) -> Result<Vec<Piece>, Position> {
    let run = pieces
        .iter()
        .map(|it| it.stretch)
        .collect::<Coverage>()
        .runs()
        .into_iter()
        .find(|it| it.continues(base));
    let stretches = run.as_ref().map(|it| it.0.clone()).unwrap_or_default();
    if until > run.and_then(|it| it.through()) {
        return Err(stretches.last().map_or(base.from, |it| it.to));
    }
    pieces.sort_by_key(|it| (it.stretch.to.epoch, it.stretch.from.offset));
    let mut reached = base.from;
    pieces.retain_mut(|Piece { stretch, .. }| {
        let Some(limit) = stretches.iter().find(|it| it.to.epoch == stretch.to.epoch) else { return false };
        let to = stretch.to.min(limit.to);
        let is_next = (stretch.from.offset..to.offset).contains(&reached.offset);
        if is_next {
            (stretch.from, stretch.to, reached) = (reached, to, to);
        }
        is_next
    });
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(epoch: u32, offset: u64) -> Position {
        Position { epoch: Epoch(epoch), offset }
    }

    fn piece(from: Position, to: Position, second: i64) -> Piece {
        Piece {
            start: from,
            stretch: Stretch { from, to, through: Timestamp::from_second(second).ok() },
            parts: Vec::new(),
        }
    }

    #[test]
    fn a_piece_counts_only_with_all_of_its_parts() {
        let stretch = piece(at(1, 5), at(2, 9), 7).stretch;
        let names = ["00001.more", "00002.more", "00003.last"].map({
            let stem = stem(stretch);
            move |part| format!("{stem}.{part}.abc.zst")
        });
        let assemble = |chosen: &[usize]| {
            let mut assembly = Assembly::default();
            chosen.iter().find_map(|index| assembly.add("log", &names[*index])).map(|it| it.stretch)
        };
        assert_eq!([assemble(&[0, 1, 2]), assemble(&[0, 2]), assemble(&[0, 1])], [Some(stretch), None, None]);
    }

    #[test]
    fn a_replay_follows_the_surviving_history_and_names_a_gap() {
        let base = Extent { from: at(1, 4), to: at(1, 4), words: String::new() };
        let pieces = vec![
            piece(at(1, 0), at(1, 10), 1),
            piece(at(1, 10), at(1, 20), 2),
            piece(at(1, 15), at(2, 30), 3),
        ];
        let until = |second| Timestamp::from_second(second).ok();
        let found = sequence(pieces.clone(), &base, until(3)).unwrap();
        let found: Vec<_> = found.iter().map(|it| (it.stretch.from, it.stretch.to)).collect();
        assert_eq!(found, [(at(1, 4), at(1, 10)), (at(1, 10), at(1, 15)), (at(1, 15), at(2, 30))]);
        assert_eq!(sequence(pieces.clone(), &base, until(4)), Err(at(2, 30)));
        assert_eq!(sequence(vec![pieces[0].clone(), pieces[2].clone()], &base, until(3)), Err(at(1, 10)));
    }

    proptest::proptest! {
        #[test]
        fn a_name_says_what_it_was_given(from in proptest::prelude::any::<(u32, u64)>(), to in proptest::prelude::any::<(u32, u64)>(), second in 1..4_000_000_000i64, noise in ".*") {
            let stretch = piece(at(from.0, from.1), at(to.0, to.1), second).stretch;
            assert_eq!(parse(&format!("{}.00001.last.abc.zst", stem(stretch))).map(|it| it.1), Some(stretch));
            assert!(parse(&noise).is_none());
        }
    }
}
