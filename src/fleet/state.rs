//! What a process without Redis keeps in the state file: grants at once, and the rest each second.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::boards::LocalBoards;
use crate::grants::Records;
use crate::limiter::Engine;
use crate::store::{Frame, MemoryStore, StateFile};

/// These are the kinds of frame beside the memory store's own.
const GRANTS: u8 = b'g';
const BOARD: u8 = b'u';

pub(super) struct State {
    file: StateFile,
    engine: Arc<Engine>,
    memory: Arc<MemoryStore>,
    boards: Arc<LocalBoards>,
}

impl State {
    /// Loads all that the file holds.
    pub(super) fn open(
        path: &Path,
        engine: Arc<Engine>,
        memory: Arc<MemoryStore>,
        boards: Arc<LocalBoards>,
    ) -> Result<Self> {
        let take = |frame: Frame| match frame.0 {
            GRANTS => engine.grants.merge_piece(&frame.1),
            BOARD => boards.restore(&frame.1).is_some(),
            _ => memory.restore(&frame).is_some(),
        };
        let file = StateFile::open(path, take)
            .with_context(|| format!("state.file {}", path.display()))?;
        // From here on the store notes its changes.
        memory.save(true).for_each(drop);
        Ok(Self {
            file,
            engine,
            memory,
            boards,
        })
    }

    /// Puts grants in force, once they are on the disk.
    pub(super) fn store(&mut self, pieces: Vec<Vec<u8>>) -> io::Result<()> {
        if self.file.needs_rewriting() {
            self.save()?;
        }
        self.file
            .append(pieces.iter().map(|piece| (GRANTS, piece.clone())))?;
        for piece in pieces {
            self.engine.grants.merge_piece(&piece);
        }
        Ok(())
    }

    /// Saves what has changed.
    pub(super) fn save(&mut self) -> io::Result<()> {
        let only_changes = !self.file.needs_rewriting();
        let boards = self
            .boards
            .save(only_changes)
            .into_iter()
            .map(|board| (BOARD, board));
        let frames = self.memory.save(only_changes).chain(boards);
        if only_changes {
            return self.file.append(frames);
        }
        let grants = Records::pieces(self.engine.grants.all()).map(|piece| (GRANTS, piece));
        self.file.rewrite(frames.chain(grants))
    }
}
