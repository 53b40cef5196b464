//! What the driver of a self-electing group is asked to do, beyond what every driver is.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelfElectingStep {
    /// Start the server in the role that the engine has for it.
    Launch,
    /// Correct what the last probe found to differ from the assignment and the address book.
    Reconcile,
}

/// What came of [`SelfElectingStep::Launch`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    Started,
    /// The server may not start yet, for this reason.
    Waiting(String),
    /// A member of an ensemble no longer has the data that it had under its join token.
    DataLost,
}

impl SelfElectingStep {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Launch => "start the server",
            Self::Reconcile => "take its place among the others",
        }
    }
}
