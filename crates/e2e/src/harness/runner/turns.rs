//! Which tests may use the lab at the same time, and how several share the loss of a node.

use ballast_lab::Node;
use tokio::sync::watch;

/// Whom a test can run beside. Tests start in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Company {
    /// Any, except during an [`Outage`].
    UntilOutage,
    Any,
    Nobody,
}

#[derive(Default)]
struct State {
    running: Vec<Company>,
    /// How many of those wait for an outage, or are in one.
    gathered: usize,
    has_outage_begun: bool,
    /// Of the ballot that is open. It closes when every running test has voted.
    votes: Vec<Option<Node>>,
    ballots: usize,
    /// Of the last ballot.
    winner: Option<Node>,
}

impl State {
    fn admits(&self, company: Company) -> bool {
        let is_open = !self.has_outage_begun && !self.running.contains(&Company::Nobody);
        let may_yet_gather = self.running.iter().filter(|it| **it == Company::UntilOutage).count();
        match company {
            Company::UntilOutage => is_open,
            // Those that have gathered would otherwise wait until no other test is left.
            Company::Any => is_open && (self.gathered == 0 || self.gathered < may_yet_gather),
            Company::Nobody => self.running.is_empty(),
        }
    }

    fn close_full_ballot(&mut self) {
        if self.votes.is_empty() || self.votes.len() < self.running.len() {
            return;
        }
        let votes = Vec::from_iter(self.votes.drain(..).flatten());
        self.winner = votes.iter().copied().max_by_key(|node| votes.iter().filter(|it| *it == node).count());
        self.ballots += 1;
        self.has_outage_begun = true;
    }
}

#[derive(Clone, Default)]
pub struct Turns(watch::Sender<State>);

impl Turns {
    pub async fn wait(&self, company: Company) -> Turn {
        let enter = |state: &mut State| {
            let is_admitted = state.admits(company);
            state.running.extend(is_admitted.then_some(company));
            is_admitted
        };
        let mut changes = self.0.subscribe();
        while !self.0.send_if_modified(enter) {
            // It fails only when the sender is gone, and `self` holds that.
            let _ = changes.changed().await;
        }
        Turn { state: self.0.clone(), company }
    }
}

/// A test's right to use the lab, until it is dropped.
pub struct Turn {
    state: watch::Sender<State>,
    company: Company,
}

impl Turn {
    /// Waits until every other running test has ended, or has asked for this too.
    pub async fn outage(&self) -> Outage<'_> {
        self.state.send_modify(|state| state.gathered += 1);
        let outage = Outage(&self.state);
        outage.wait_for_all().await;
        outage
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.state.send_modify(|state| {
            if let Some(own) = state.running.iter().position(|it| *it == self.company) {
                state.running.swap_remove(own);
            }
            state.close_full_ballot();
        });
    }
}

/// While a test has this, every other running test has it too, and so they may turn nodes off. Each must vote
/// equally often, or else end.
pub struct Outage<'a>(&'a watch::Sender<State>);

impl Outage<'_> {
    /// Waits for the others' votes, and returns the node that has most.
    pub async fn vote(&self, node: Option<Node>) -> Option<Node> {
        let mut ballot = 0;
        self.0.send_modify(|state| {
            ballot = state.ballots;
            state.votes.push(node);
            state.close_full_ballot();
        });
        self.0.subscribe().wait_for(|state| state.ballots > ballot).await.ok()?.winner
    }

    pub async fn wait_for_all(&self) {
        self.vote(None).await;
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|state| {
            state.gathered -= 1;
            state.has_outage_begun &= state.gathered > 0;
        });
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::{FutureExt, join, poll};

    use super::*;

    #[tokio::test]
    async fn a_test_that_runs_alone_waits_for_the_others_and_they_for_it() {
        let turns = Turns::default();
        let (other, mut alone) = (turns.wait(Company::Any).await, pin!(turns.wait(Company::Nobody)));
        assert!(poll!(&mut alone).is_pending());
        drop(other);
        let _alone = alone.await;
        assert!(turns.wait(Company::Any).now_or_never().is_none());
    }

    #[tokio::test]
    async fn an_outage_waits_for_bystanders_and_admits_nobody() {
        let turns = Turns::default();
        let (own, bystander) = (turns.wait(Company::UntilOutage).await, turns.wait(Company::Any).await);
        let mut outage = pin!(own.outage());
        assert!(poll!(&mut outage).is_pending());
        assert!(turns.wait(Company::Any).now_or_never().is_none());
        drop(bystander);
        let outage = outage.await;
        assert!(turns.wait(Company::UntilOutage).now_or_never().is_none());
        drop(outage);
        assert!(turns.wait(Company::Any).now_or_never().is_some());
    }

    #[tokio::test]
    async fn all_learn_the_node_with_most_votes() {
        let turns = Turns::default();
        let join = async || turns.wait(Company::UntilOutage).await;
        let (a, b, c) = (join().await, join().await, join().await);
        let vote = async |turn: &Turn, node| turn.outage().await.vote(Some(node)).await;
        let winners = join!(vote(&a, Node::Node2), vote(&b, Node::Node2), vote(&c, Node::Node3));
        assert_eq!(<[_; 3]>::from(winners), [Some(Node::Node2); 3]);
    }
}
