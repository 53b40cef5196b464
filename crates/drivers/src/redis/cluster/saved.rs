//! `nodes.conf`. Redis mostly replaces it without a sync, so a power cut can leave it empty. The node would then
//! take a new id, and claim every slot that it has a key of. So `SavedState` keeps the last whole copy.

use std::{fs, io};

use ballast_protocol::elected::redis::{node_id, nodes::Nodes};

use crate::{files, redis::Redis};

/// Redis writes the `vars` line last, so a file that ends with it is complete.
fn is_whole(file: &str) -> bool {
    Nodes::parse(file).is_some()
        && file.ends_with('\n')
        && file.lines().last().is_some_and(|line| line.starts_with("vars "))
}

impl Redis {
    pub(super) fn keep_nodes(&mut self) {
        if let Some(file) = fs::read_to_string(self.layout.nodes()).ok().filter(|it| is_whole(it)) {
            self.note_if_possible(|saved_state| saved_state.nodes = Some(file));
        }
    }

    /// Makes sure that there is a whole file, and returns it.
    pub(super) fn restore_nodes(&self) -> io::Result<String> {
        let path = self.layout.nodes();
        match fs::read_to_string(&path) {
            Ok(file) if is_whole(&file) => return Ok(file),
            Ok(_) => tracing::warn!("nodes.conf is incomplete, so the last whole one takes its place"),
            Err(error) if error.kind() == io::ErrorKind::NotFound => files::create_dir(&self.layout.data)?,
            Err(error) => return Err(files::naming(&path)(error)),
        }
        let file = self.saved_state.nodes.clone().unwrap_or_else(|| {
            let id = node_id(&self.incarnation);
            format!("{id} :0@0 myself,master - 0 0 0 connected\nvars currentEpoch 0 lastVoteEpoch 0\n")
        });
        files::write(&path, &file).map(|()| file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_cut_short_or_zeroed_is_not_whole() {
        let file = "a :1@2 myself,master - 0 0 3 connected 0-99\nvars currentEpoch 3 lastVoteEpoch 2\n";
        assert!(is_whole(file));
        assert!((0..file.len()).all(|length| !is_whole(&file[..length])));
        assert!(!is_whole(&"\0".repeat(file.len())));
    }
}
