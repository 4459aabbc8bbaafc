//! The requests in order, as three numbers each, so that they can be gone through again quickly.

use std::io::{BufReader, BufWriter, Read, Result, Seek, Write};

use bytes::{Buf, BufMut};
use tempfile::SpooledTempFile;

use crate::model::clock::Micros;

/// A longer trace goes to a file that has no name.
const MOST_BYTES_IN_MEMORY: usize = 16 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const STEP_BYTES: usize = 20;

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub at: Micros,
    /// Callers are numbered from 0.
    pub caller: usize,
    pub cost: u64,
}

pub(super) struct Trace {
    file: BufWriter<SpooledTempFile>,
    steps: u64,
    /// The first write that failed. It is reported when the trace is read.
    written: Result<()>,
}

impl Trace {
    pub(super) fn new() -> Self {
        Self {
            file: BufWriter::with_capacity(
                BUFFER_BYTES,
                SpooledTempFile::new(MOST_BYTES_IN_MEMORY),
            ),
            steps: 0,
            written: Ok(()),
        }
    }

    pub(super) fn push(&mut self, step: Step) {
        let mut bytes = [0; STEP_BYTES];
        let mut rest = &mut bytes[..];
        rest.put_u64_le(step.at);
        rest.put_u32_le(step.caller.try_into().unwrap_or(u32::MAX));
        rest.put_u64_le(step.cost);
        self.steps += 1;
        if self.written.is_ok() {
            self.written = self.file.write_all(&bytes);
        }
    }

    pub(super) fn for_each(&mut self, mut visit: impl FnMut(Step)) -> Result<()> {
        std::mem::replace(&mut self.written, Ok(()))?;
        self.file.rewind()?;
        let mut file = BufReader::with_capacity(BUFFER_BYTES, self.file.get_mut());
        for _ in 0..self.steps {
            let mut bytes = [0; STEP_BYTES];
            file.read_exact(&mut bytes)?;
            let mut rest = &bytes[..];
            visit(Step {
                at: rest.get_u64_le(),
                caller: rest.get_u32_le() as usize,
                cost: rest.get_u64_le(),
            });
        }
        Ok(())
    }
}
