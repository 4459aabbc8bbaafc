//! The file in which a process without Redis keeps what must outlive it.
//!
//! It is a header, and then frames that are only ever appended. The header says how many bytes
//! count, with their hash, and is written once those are on the disk. So whatever a crash cuts
//! short lies beyond them, while any fault within them is damage.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

const SIGNATURE: &[u8; 15] = b"Penstock state\n";
const FORMAT_VERSION: u8 = 1;
/// The signature, the version, the length of the frames, and their hash.
const HEADER_BYTES: usize = SIGNATURE.len() + 1 + 8 + blake3::OUT_LEN;
/// The file is written afresh once it has doubled, and grown by this much.
const LEAST_GROWTH: u64 = 4 << 20;

/// A byte that says what it holds, and that.
pub(crate) type Frame = (u8, Vec<u8>);

pub(crate) struct StateFile {
    path: PathBuf,
    written: Written,
    length_when_fresh: u64,
    /// A write has failed, so nobody knows what the header on the disk says.
    is_in_doubt: bool,
    _lock: File,
}

struct Written {
    file: File,
    length: u64,
    hasher: blake3::Hasher,
}

impl StateFile {
    /// Gives each frame to `take`, which says whether it could read it. A new file is made if there
    /// is none, and one that is there is not changed.
    pub(crate) fn open(path: &Path, take: impl FnMut(Frame) -> bool) -> Result<Self> {
        let lock = create(&beside(path, "lock")).context("cannot write in its folder")?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another process is using it"),
            locked => locked?,
        }
        let written = match OpenOptions::new().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Written::afresh(path, [])?,
            opened => Written::read(opened?, take)?,
        };
        Ok(Self {
            path: path.to_owned(),
            written,
            length_when_fresh: 0,
            is_in_doubt: false,
            _lock: lock,
        })
    }

    /// Adds all the frames or none. They are on the disk when it returns.
    pub(crate) fn append(&mut self, frames: impl IntoIterator<Item = Frame>) -> io::Result<()> {
        self.written
            .append(frames)
            .inspect_err(|_| self.is_in_doubt = true)
    }

    /// Whether to [`Self::rewrite`] it before anything more is appended.
    pub(crate) fn needs_rewriting(&self) -> bool {
        let is_long = self.written.length > 2 * self.length_when_fresh + LEAST_GROWTH;
        self.is_in_doubt || is_long || !self.is_at_its_path()
    }

    /// Somebody may have moved or deleted it, and the next start would then not find what is appended.
    fn is_at_its_path(&self) -> bool {
        let inodes = [self.written.file.metadata(), self.path.metadata()];
        matches!(inodes.map(|file| file.map(|file| file.ino())), [Ok(open), Ok(named)] if open == named)
    }

    /// Puts these frames in the place of all that it holds.
    pub(crate) fn rewrite(&mut self, frames: impl IntoIterator<Item = Frame>) -> io::Result<()> {
        self.is_in_doubt = true;
        self.written = Written::afresh(&self.path, frames)?;
        self.length_when_fresh = self.written.length;
        self.is_in_doubt = false;
        Ok(())
    }
}

impl Written {
    fn afresh(path: &Path, frames: impl IntoIterator<Item = Frame>) -> io::Result<Self> {
        let draft = beside(path, "new");
        let mut written = Self {
            file: create(&draft)?,
            length: 0,
            hasher: blake3::Hasher::new(),
        };
        written.file.set_len(0)?;
        written.append(frames)?;
        written.commit()?;
        std::fs::rename(&draft, path)?;
        let folder = std::path::absolute(path)?.with_file_name("");
        File::open(folder)?.sync_all()?;
        Ok(written)
    }

    fn read(file: File, mut take: impl FnMut(Frame) -> bool) -> Result<Self> {
        const DAMAGED: &str = "it is damaged, and has been left as it is; restore a copy, or move it away to start afresh";
        let mut input = BufReader::new(&file);
        let mut header = [0; HEADER_BYTES];
        input.read_exact(&mut header).ok().context(DAMAGED)?;
        let (signature, rest) = header.split_at(SIGNATURE.len());
        ensure!(
            signature == SIGNATURE,
            "it is no state file of Penstock's, and has been left as it is"
        );
        ensure!(
            rest[0] == FORMAT_VERSION,
            "it has format {}, which only a later version reads",
            rest[0]
        );
        let (length, hash) = rest[1..].split_first_chunk().context(DAMAGED)?;
        let length = u64::from_le_bytes(*length);

        let mut hasher = blake3::Hasher::new();
        let found = io::copy(&mut (&mut input).take(length), &mut hasher)?;
        ensure!(found == length && hasher.finalize() == *hash, DAMAGED);

        input.seek(SeekFrom::Start(HEADER_BYTES as u64))?;
        let mut frames = input.take(length);
        while frames.limit() > 0 {
            let mut head = [0; 5];
            frames.read_exact(&mut head)?;
            let [kind, size @ ..] = head;
            let mut payload = vec![0; u32::from_le_bytes(size) as usize];
            frames.read_exact(&mut payload)?;
            ensure!(take((kind, payload)), DAMAGED);
        }
        Ok(Self {
            file,
            length,
            hasher,
        })
    }

    fn append(&mut self, frames: impl IntoIterator<Item = Frame>) -> io::Result<()> {
        let before = self.length;
        let mut output = BufWriter::new(&self.file);
        output.seek(SeekFrom::Start(HEADER_BYTES as u64 + before))?;
        for (kind, payload) in frames {
            let size = u32::try_from(payload.len()).map_err(io::Error::other)?;
            for piece in [&[kind][..], &size.to_le_bytes(), &payload] {
                output.write_all(piece)?;
                self.hasher.update(piece);
                self.length += piece.len() as u64;
            }
        }
        output.flush()?;
        if self.length == before {
            Ok(())
        } else {
            self.commit()
        }
    }

    fn commit(&self) -> io::Result<()> {
        self.file.sync_data()?;
        let hash = self.hasher.finalize();
        let header = [
            &SIGNATURE[..],
            &[FORMAT_VERSION],
            &self.length.to_le_bytes(),
            hash.as_bytes(),
        ];
        self.file.write_all_at(&header.concat(), 0)?;
        self.file.sync_data()
    }
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    path.with_added_extension(ending)
}

fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)
}
