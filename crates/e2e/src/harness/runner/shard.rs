//! Splitting a run among several machines.

use std::{cmp::Reverse, str::FromStr};

use anyhow::{Context, Error, Result, ensure};

use super::Test;

/// Written `2/4` for the second of four.
#[derive(Clone, Copy)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, count) = text.split_once('/').context("write it as 2/4")?;
        let (number, count): (usize, usize) = (number.parse()?, count.parse()?);
        ensure!((1..=count).contains(&number), "the first number must be from 1 to the second");
        Ok(Self { index: number - 1, count })
    }
}

impl Shard {
    /// Gives each test, heaviest first, to the shard that has least so far. Only names and weights count, so
    /// every machine arrives at the same shards.
    pub fn of(self, mut tests: Vec<Test>) -> Vec<Test> {
        tests.sort_by_cached_key(|test| (Reverse(test.weight), test.name().to_owned()));
        let mut loads = vec![0; self.count.min(tests.len())];
        tests.retain(|test| {
            let lightest = (0..loads.len()).min_by_key(|shard| loads[*shard]).unwrap_or_default();
            loads[lightest] += test.weight;
            lightest == self.index
        });
        tests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shards(tests: impl Fn() -> Vec<Test>) -> [Vec<Test>; 4] {
        ["1/4", "2/4", "3/4", "4/4"].map(|shard| shard.parse::<Shard>().unwrap().of(tests()))
    }

    fn names<'a>(tests: impl IntoIterator<Item = &'a Test>) -> Vec<&'a str> {
        let mut names: Vec<&str> = tests.into_iter().map(Test::name).collect();
        names.sort_unstable();
        names
    }

    #[test]
    fn every_test_is_in_one_shard_and_the_shards_weigh_alike() {
        let shards = shards(crate::tests::all);
        assert_eq!(names(shards.iter().flatten()), names(&crate::tests::all()));
        let weights = shards.map(|shard| shard.iter().map(|test| test.weight).sum::<usize>());
        assert!(weights.iter().all(|weight| weight.abs_diff(weights[0]) <= 1), "{weights:?}");
    }

    #[test]
    fn the_order_of_registration_plays_no_part() {
        let backwards = shards(|| crate::tests::all().into_iter().rev().collect());
        assert_eq!(backwards.each_ref().map(names), shards(crate::tests::all).each_ref().map(names));
    }

    #[test]
    fn a_shard_that_cannot_exist_is_refused() {
        for text in ["0/4", "5/4", "1/0", "2", "a/b"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
