//! Turns at owned and scoped transfers, which only gpu-safe has. Each waits for its transfer.

use std::cell::RefCell;

use gpu_safe::{Stream, scope};

use super::side::Side;
use crate::Result;
use crate::race::Round;

impl Side<'_, Stream> {
    /// `source` is the data, and so it stays.
    pub(super) fn write_owned(&self, round: Round, source: &RefCell<Vec<u32>>) -> Result<f64> {
        self.write_with(round, |stream, memory| {
            source.replace(stream.write_async(memory, source.take())?.wait()?);
            Ok(())
        })
    }

    pub(super) fn write_scoped(&self, round: Round, source: &[u32]) -> Result<f64> {
        self.write_with(round, |stream, memory| {
            Ok(scope(|scope| {
                scope.write(stream, memory, source).map(drop)
            })?)
        })
    }

    pub(super) fn read_owned(&self, round: Round, found: &mut Vec<u32>) -> Result<f64> {
        self.read_with(round, found, |stream, found, memory| {
            *found = stream.read_async(std::mem::take(found), memory)?.wait()?;
            Ok(())
        })
    }

    pub(super) fn read_scoped(&self, round: Round, found: &mut [u32]) -> Result<f64> {
        let found = &mut found[..self.data().len()];
        self.read_with(round, found, |stream, found, memory| {
            Ok(scope(|scope| scope.read(stream, found, memory).map(drop))?)
        })
    }
}
