//! Zeroing the bytes of a SQLite file that hold no data, where deleted rows linger.
//!
//! `secure_delete` misses the copies that SQLite leaves when it rebalances a page, and all that was
//! deleted without it. `VACUUM` would block every writer while it doubles the file. So the unused bytes
//! are found by the layout in <https://sqlite.org/fileformat2.html>:
//!
//! | Page | Unused |
//! |---|---|
//! | of a b-tree | the gap before its cells, and its freeblocks |
//! | the last overflow page of a cell | what follows the payload |
//! | a trunk of the freelist | what follows its list |
//! | a leaf of the freelist | all |
//!
//! SQLite never reads those bytes, so neither a reader nor a crash can notice the change.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

use super::file::Fault;

type Result<T> = std::result::Result<T, Fault>;

/// How much of the file is scrubbed at a time, while writers wait.
const BATCH_BYTES: usize = 16 << 20;
const FILE_HEADER: usize = 100;
/// SQLite locks the bytes from here on, and keeps nothing in their page.
const LOCK_OFFSET: usize = 1 << 30;
/// From here on, the page number that starts an overflow page could pass for the type of a b-tree page.
const MAX_PAGES: usize = 1 << 25;

const INDEX_INTERIOR: usize = 2;
const TABLE_INTERIOR: usize = 5;
const INDEX_LEAF: usize = 10;
const TABLE_LEAF: usize = 13;

/// Scrubs a batch of pages from number `first`, and returns the next if there is one. The caller must
/// hold the write lock, with the write-ahead log empty.
pub(super) fn scrub(file: &fs::File, first: usize) -> Result<Option<usize>> {
    let header = Pages { file, size: FILE_HEADER }.read(1)?;
    let size = match header.number(16, 2)? {
        1 => 1 << 16,
        size => size,
    };
    let (reserved_bytes, auto_vacuum) = (header.number(20, 1)?, header.number(52, 4)?);
    let count = header.number(28, 4)?;
    require(size >= 512 && reserved_bytes == 0 && auto_vacuum == 0 && count < MAX_PAGES)?;

    let pages = Pages { file, size };
    let free = pages.scrub_trunks(header.number(32, 4)?)?;
    let end = (first + BATCH_BYTES / size).min(count + 1);
    for number in (first..end).filter(|number| *number != LOCK_OFFSET / size + 1) {
        let page = pages.read(number)?;
        if free.contains(&number) {
            pages.zero(&page, 0..size)?;
        } else {
            pages.scrub_if_b_tree(&page)?;
        }
    }
    Ok((end <= count).then_some(end))
}

fn require(holds: bool) -> Result<()> {
    holds.then_some(()).ok_or(Fault::Layout)
}

struct Page {
    /// Where it starts in the file.
    offset: u64,
    bytes: Vec<u8>,
}

impl Page {
    /// The big-endian number of `length` bytes.
    fn number(&self, at: usize, length: usize) -> Result<usize> {
        let bytes = self.bytes.get(at..at + length).ok_or(Fault::Layout)?;
        Ok(bytes.iter().fold(0, |number, byte| (number << 8) | usize::from(*byte)))
    }

    /// A variable-length number below 2⁵⁶, and where it ends.
    fn varint(&self, start: usize) -> Result<(usize, usize)> {
        let mut value = 0;
        for at in start..start + 8 {
            let byte = self.number(at, 1)?;
            value = (value << 7) | (byte & 0x7f);
            if byte < 0x80 {
                return Ok((value, at + 1));
            }
        }
        Err(Fault::Layout)
    }
}

struct Pages<'a> {
    file: &'a fs::File,
    size: usize,
}

impl Pages<'_> {
    /// Pages are numbered from 1.
    fn read(&self, number: usize) -> Result<Page> {
        let offset = number.checked_sub(1).ok_or(Fault::Layout)? as u64 * self.size as u64;
        let (mut file, mut bytes) = (self.file, Vec::with_capacity(self.size));
        file.seek(SeekFrom::Start(offset))?;
        file.take(self.size as u64).read_to_end(&mut bytes)?;
        // Free pages at the end of the file may never have been written.
        bytes.resize(self.size, 0);
        Ok(Page { offset, bytes })
    }

    fn zero(&self, page: &Page, unused: Range<usize>) -> Result<()> {
        let (mut file, zeros) = (self.file, vec![0; unused.len()]);
        if *page.bytes.get(unused.clone()).ok_or(Fault::Layout)? != *zeros {
            file.seek(SeekFrom::Start(page.offset + unused.start as u64))?;
            file.write_all(&zeros)?;
        }
        Ok(())
    }

    /// Scrubs the freelist's trunks from number `next`, and returns the numbers of its leaves.
    fn scrub_trunks(&self, mut next: usize) -> Result<HashSet<usize>> {
        let (mut trunks, mut leaves) = (HashSet::new(), HashSet::new());
        while next != 0 {
            require(trunks.insert(next))?;
            let trunk = self.read(next)?;
            let list_end = trunk.number(4, 4)?.saturating_add(2).saturating_mul(4);
            for at in (8..list_end).step_by(4) {
                leaves.insert(trunk.number(at, 4)?);
            }
            self.zero(&trunk, list_end..self.size)?;
            next = trunk.number(0, 4)?;
        }
        Ok(leaves)
    }

    fn scrub_if_b_tree(&self, page: &Page) -> Result<()> {
        let header = if page.offset == 0 { FILE_HEADER } else { 0 };
        let kind = page.number(header, 1)?;
        let pointers = match kind {
            INDEX_INTERIOR | TABLE_INTERIOR => header + 12,
            INDEX_LEAF | TABLE_LEAF => header + 8,
            _ => return Ok(()),
        };
        let pointers = pointers..pointers + 2 * page.number(header + 3, 2)?;
        let cells = match page.number(header + 5, 2)? {
            0 => 1 << 16,
            start => start,
        };
        self.zero(page, pointers.end..cells)?;

        let (mut freeblock, mut previous_end) = (page.number(header + 1, 2)?, cells);
        while freeblock != 0 {
            require(freeblock >= previous_end)?;
            previous_end = freeblock + page.number(freeblock + 2, 2)?;
            self.zero(page, freeblock + 4..previous_end)?;
            freeblock = page.number(freeblock, 2)?;
        }
        if kind != TABLE_INTERIOR {
            for pointer in pointers.step_by(2) {
                self.scrub_overflow(page, kind, page.number(pointer, 2)?)?;
            }
        }
        Ok(())
    }

    /// Scrubs the last overflow page of the cell at `cell`, if there is one and it is not full.
    fn scrub_overflow(&self, page: &Page, kind: usize, cell: usize) -> Result<()> {
        let (payload, mut start) =
            page.varint(cell + if kind == INDEX_INTERIOR { 4 } else { 0 })?;
        let mut max_local = (self.size - 12) * 64 / 255 - 23;
        if kind == TABLE_LEAF {
            (max_local, start) = (self.size - 35, page.varint(start)?.1);
        }
        let (min_local, per_page) = ((self.size - 12) * 32 / 255 - 23, self.size - 4);
        if payload <= max_local {
            return Ok(());
        }
        let spilled = payload - min_local;
        let (full_pages, rest) = (spilled / per_page, spilled % per_page);
        // SQLite keeps the rest in the cell if it fits there.
        if min_local + rest <= max_local {
            return Ok(());
        }
        require(full_pages < MAX_PAGES)?;
        let mut last = self.read(page.number(start + min_local, 4)?)?;
        for _ in 0..full_pages {
            last = self.read(last.number(0, 4)?)?;
        }
        require(last.number(0, 4)? == 0)?;
        self.zero(&last, 4 + rest..self.size)
    }
}
