//! What the lowering of every dialect shares.

pub mod claims;
pub mod extensions;
pub mod findings;
pub mod import;
pub mod limits;
pub mod parameters;
pub mod pooler;
pub mod prepared;
pub mod requests;
pub mod slots;
pub mod upgrade;
pub mod users;
pub mod versions;
