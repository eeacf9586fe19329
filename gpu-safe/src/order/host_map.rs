//! Maps of memory that the host can use while kernels run on other memory.

use super::command::is_nested;
use super::history::keep_latest_of_each_stream;
use super::{Timeline, Use};
use crate::error::Result;

impl Use<'_> {
    /// Claims this use as a map, and blocks until the work that it conflicts with is complete. No stream
    /// waits, and nothing is logged: [`end_map`](Self::end_map) is all that a later command needs.
    /// `timeline` is any of the memory's context.
    pub(crate) fn map_on_host(self, timeline: &Timeline) -> Result<()> {
        let mut work = loop {
            match self
                .history
                .try_claim_for_host(self, is_nested(), timeline)?
            {
                Some(found) => break found.work,
                None => self.history.wait_for_claims(&[self], is_nested(), timeline),
            }
        };
        keep_latest_of_each_stream(&mut work);
        let waited = work
            .iter()
            .try_for_each(|(other, epoch)| other.wait(*epoch));
        waited.inspect_err(|_| self.end_map())
    }
}
