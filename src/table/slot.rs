//! Where in memory a finished key lies.

/// A record starts within this many bytes of its block's start. Blocks of 64 KiB would waste an eighth of each of
/// the allocator's pages.
pub(super) const BLOCK: usize = 56 << 10;

/// Means something only on this node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct BlockId(pub u32);

/// Where a record is. Byte arrays, so that an index entry has no padding.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Slot {
    pub(super) block: [u8; 4],
    pub(super) offset: [u8; 2],
}

impl Slot {
    pub fn new(block: BlockId, offset: usize) -> Self {
        debug_assert!(offset < BLOCK);
        Self { block: block.0.to_ne_bytes(), offset: (offset as u16).to_ne_bytes() }
    }
}
