//! A ribbon in memory.
//!
//! One allocation holds a row for each group, then the directory. A row has the group's word of
//! every plane held, so a key's window in all planes is four adjacent rows. With a partial plane
//! the first rows are one word wider than the rest.

use super::directory::{Directory, GROUP_BINS, code_byte, is_bumped};
use super::{Equation, GROUP_BYTES, PLANES, Retrieved, TAIL_GROUPS, WINDOW_GROUPS, coefficients};
use crate::error::Result;
use crate::hash::{reduce, remix};
use crate::simd::{
    self, FourRows, Kernel, LANES, LANES_BYTES, Lanes, RowLayout, Rows, SHARED_HEADER_BYTES,
};

/// Keys of a batch whose slow-path queries are deferred and then run together.
const CHUNK_KEYS: usize = 256;

/// How much of a ribbon's planes is in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Residency {
    pub(crate) plane_bytes: u64,
    /// The bytes of all whole planes and the partial one.
    pub(crate) resident_plane_bytes: u64,
}

impl Residency {
    /// The bytes of an allocation beside its planes. A query reads on past the end of a row.
    pub(crate) fn overhead_bytes(directory_bytes: u64) -> u64 {
        SHARED_HEADER_BYTES + directory_bytes.max(LANES_BYTES as u64).next_multiple_of(2)
    }

    /// Whether any key's window is held.
    pub(crate) fn covers_any_window(self) -> bool {
        self.resident_plane_bytes >= (WINDOW_GROUPS * GROUP_BYTES) as u64
    }

    pub(crate) fn false_positive_rate(self) -> f64 {
        let windows = |bytes: u64| bytes.saturating_sub((TAIL_GROUPS * GROUP_BYTES) as u64) as f64;
        let covered =
            windows(self.resident_plane_bytes % self.plane_bytes) / windows(self.plane_bytes);
        0.5_f64.powi((self.resident_plane_bytes / self.plane_bytes) as i32) * (1.0 - covered / 2.0)
    }
}

#[derive(Clone)]
pub(crate) struct Ribbon {
    rows: Rows,
    salt: u64,
    pub(crate) identity: u64,
    directory_offset: usize,
    first_layer_bins: usize,
    pub(crate) layers: u8,
}

impl Ribbon {
    /// Takes from `old` what it holds, and the other planes from `stored_plane`.
    pub(crate) fn assemble<'a>(
        (salt, identity): (u64, u64),
        (directory, layers): (&[u8], u8),
        Residency { plane_bytes, resident_plane_bytes }: Residency,
        old: Option<&Self>,
        stored_plane: impl Fn(usize) -> Result<&'a [u8]>,
    ) -> Result<Self> {
        let (planes, widest) =
            (resident_plane_bytes / plane_bytes, resident_plane_bytes.div_ceil(plane_bytes));
        let groups = plane_bytes as usize / GROUP_BYTES;
        let layout = RowLayout::new(
            planes as u8,
            (resident_plane_bytes % plane_bytes / GROUP_BYTES as u64) as u32,
        );

        let mut stored: [&[[u8; GROUP_BYTES]]; PLANES] = [&[]; PLANES];
        let old_bytes = old.map_or(0, |old| old.residency().resident_plane_bytes);
        if resident_plane_bytes > old_bytes {
            let planes = stored.iter_mut().enumerate().take(widest as usize);
            for (plane, words) in planes.skip((old_bytes / plane_bytes) as usize) {
                *words = stored_plane(plane)?.as_chunks().0;
            }
        }

        let overhead = Residency::overhead_bytes(directory.len() as u64) - SHARED_HEADER_BYTES;
        let len = (resident_plane_bytes + overhead) as usize;
        let directory_offset = len - directory.len();
        let bytes = simd::shared_bytes(len, |bytes| {
            bytes[directory_offset..].copy_from_slice(directory);
            let words = bytes.as_chunks_mut().0;
            for group in 0..groups {
                let row = &mut words[layout.words(group)];
                let old_words = old.map_or(&[][..], |old| old.words(group));
                let (retained, added) = row.split_at_mut(old_words.len().min(row.len()));
                retained.copy_from_slice(&old_words[..retained.len()]);
                for (word, plane) in added.iter_mut().zip(&stored[retained.len()..]) {
                    *word = plane[group];
                }
            }
        });
        let first_layer_groups = Directory::new(directory, layers.into()).layer_groups().next();
        let first_layer_bins = first_layer_groups.unwrap_or(0) * GROUP_BINS;
        let rows = Rows::new(bytes, layout);
        Ok(Self { rows, salt, identity, directory_offset, first_layer_bins, layers })
    }

    pub(crate) fn residency(&self) -> Residency {
        let plane_bytes = Directory::new(self.directory(), self.layers.into()).plane_bytes();
        let layout = self.rows.layout();
        let partial_bytes = (layout.wide_rows() * GROUP_BYTES) as u64;
        Residency {
            plane_bytes,
            resident_plane_bytes: layout.narrow_width() as u64 * plane_bytes + partial_bytes,
        }
    }

    pub(crate) fn allocation(&self) -> &[u8] {
        self.rows.bytes()
    }

    #[inline(always)]
    pub(crate) fn directory(&self) -> &[u8] {
        &self.rows.bytes()[self.directory_offset..]
    }

    /// Whether a row has more words than there are lanes.
    #[inline(always)]
    pub(crate) fn is_deep(&self) -> bool {
        self.rows.layout().words(0).len() > LANES
    }

    #[inline(always)]
    fn words(&self, group: usize) -> &[[u8; GROUP_BYTES]] {
        &self.rows.bytes().as_chunks().0[self.rows.layout().words(group)]
    }

    /// A key's bin and equation in the first layer.
    #[inline(always)]
    fn first_equation(&self, hash: u64) -> (usize, Equation) {
        let mixed = remix(hash, self.salt);
        let bin = reduce(mixed, self.first_layer_bins);
        (bin, Equation { group: bin / GROUP_BINS, mixed })
    }

    #[inline(always)]
    fn is_bumped(&self, bin: usize) -> bool {
        let codes = self.rows.bytes().get(self.directory_offset + code_byte(bin));
        codes.is_none_or(|&codes| is_bumped(codes, bin))
    }

    /// `DEEP` must be [`Self::is_deep`]. The fewer instructions this takes, the more queries the
    /// processor overlaps, so the slow path is a separate function.
    #[inline(always)]
    pub(crate) fn may_contain<L: Lanes, const DEEP: bool>(&self, hash: u64) -> bool {
        let (bin, equation) = self.first_equation(hash);
        if !self.is_bumped(bin)
            && let Some(holds) = self.holds_in_lanes::<L>(equation, DEEP)
        {
            return holds;
        }
        self.may_contain_slow(equation.mixed)
    }

    #[cold]
    #[inline(never)]
    fn may_contain_slow(&self, mixed: u64) -> bool {
        simd::run(SlowPathQuery(self, mixed))
    }

    /// As [`Self::may_contain`] for each hash, but with no branch for bumped keys. `prefetch_ahead`
    /// is called with every index before its query.
    #[inline(always)]
    pub(crate) fn may_contain_many<L: Lanes, const DEEP: bool>(
        &self,
        hashes: &[u64],
        results: &mut [bool],
        prefetch_ahead: impl Fn(usize),
    ) {
        let chunks = hashes.chunks(CHUNK_KEYS).zip(results.chunks_mut(CHUNK_KEYS));
        let mut deferred = [0; CHUNK_KEYS];
        for (chunk, (hashes, results)) in chunks.enumerate() {
            let mut deferred_count = 0;
            for (index, (&hash, result)) in hashes.iter().zip(&mut *results).enumerate() {
                prefetch_ahead(chunk * CHUNK_KEYS + index);
                let (bin, equation) = self.first_equation(hash);
                deferred[deferred_count % CHUNK_KEYS] = index;
                let is_bumped = usize::from(self.is_bumped(bin));
                match self.holds_in_lanes::<L>(equation, DEEP) {
                    Some(holds) => (*result, deferred_count) = (holds, deferred_count + is_bumped),
                    None => deferred_count += 1,
                }
            }
            for &index in &deferred[..deferred_count] {
                results[index] = SlowPathQuery(self, remix(hashes[index], self.salt)).run::<L>();
            }
        }
    }

    /// Tests all planes at once, one in each lane. `None` for the few windows that need
    /// [`Self::holds_plane_by_plane`]: where wide rows meet narrow ones, and at the very end.
    #[inline(always)]
    fn holds_in_lanes<L: Lanes>(&self, equation: Equation, is_deep: bool) -> Option<bool> {
        let Equation { group, mixed } = equation;
        let (window, planes) = self.rows.get_four_rows(group, 0)?;
        // No branch may come between `splat_quarters` and its use, or the compiler moves its
        // shuffles through general registers, which takes three times as long as the query.
        let low = parities(window, L::splat_quarters(coefficients(mixed)));
        let mut first_mismatched_plane =
            (low.top_bits(L::splat(0)) ^ mixed as u32).trailing_zeros();
        if is_deep && first_mismatched_plane as usize >= LANES {
            let window = self.rows.get_four_rows(group, LANES)?.0;
            let high = parities(window, L::splat_quarters(coefficients(mixed)));
            first_mismatched_plane = (low.top_bits(high) ^ mixed as u32).trailing_zeros();
        }
        Some(first_mismatched_plane as usize >= planes)
    }

    #[cold]
    #[inline(never)]
    fn holds_plane_by_plane(&self, equation: Equation) -> bool {
        self.retrieve_plane_by_plane(equation).value == 0
    }

    /// The resident bits of the value that was stored with `hash`.
    #[inline(always)]
    fn retrieve<L: Lanes>(&self, hash: u64) -> Retrieved {
        let (bin, mut equation) = self.first_equation(hash);
        if self.is_bumped(bin) {
            equation = Directory::new(self.directory(), self.layers.into()).locate(equation.mixed);
        }
        self.retrieve_in_lanes::<L>(equation)
            .unwrap_or_else(|| self.retrieve_plane_by_plane(equation))
    }

    /// `None` for the same windows as [`Self::holds_in_lanes`].
    #[inline(always)]
    fn retrieve_in_lanes<L: Lanes>(
        &self,
        Equation { group, mixed }: Equation,
    ) -> Option<Retrieved> {
        let (window, planes) = self.rows.get_four_rows(group, 0)?;
        let low = parities(window, L::splat_quarters(coefficients(mixed)));
        let mut sums = low.top_bits(L::splat(0));
        if planes > LANES {
            let window = self.rows.get_four_rows(group, LANES)?.0;
            sums = low.top_bits(parities(window, L::splat_quarters(coefficients(mixed))));
        }
        Some(Retrieved::new(sums ^ mixed as u32, planes))
    }

    #[cold]
    #[inline(never)]
    fn retrieve_plane_by_plane(&self, equation: Equation) -> Retrieved {
        let rows: [_; WINDOW_GROUPS] = std::array::from_fn(|row| self.words(equation.group + row));
        let planes = rows[TAIL_GROUPS].len();
        let value = (0..planes).fold(0, |value, plane| {
            let window = bytemuck::cast(rows.map(|row| row[plane]));
            value | u32::from(!equation.is_satisfied(window, plane)) << plane
        });
        Retrieved::new(value, planes)
    }

    /// Fetches the bump code and the window in the first layer.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: u64) {
        let (bytes, (bin, equation)) = (self.rows.bytes(), self.first_equation(hash));
        let (start, width) = self.rows.layout().locate_row(equation.group);
        let last = TAIL_GROUPS * width * GROUP_BYTES + LANES_BYTES - 1;
        simd::prefetch_at(bytes, self.directory_offset + code_byte(bin));
        // No two of these are more than a cache line apart, up to 16 planes.
        for offset in [0, 2 * width * GROUP_BYTES, last] {
            simd::prefetch_at(bytes, start * GROUP_BYTES + offset);
        }
    }
}

/// The sum of each plane's window under the coefficients, in the top bit of its lane.
#[inline(always)]
fn parities<L: Lanes>(window: FourRows<'_>, limbs: [L; WINDOW_GROUPS]) -> L {
    let mut sum = L::splat(0);
    for (row, limb) in window.into_iter().zip(limbs) {
        sum = sum.xor(limb.and(L::from_le_bytes(row)));
    }
    sum.parity_to_top()
}

/// The query of a remixed hash, whichever layer and window it leads to.
struct SlowPathQuery<'a>(&'a Ribbon, u64);

impl Kernel for SlowPathQuery<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<L: Lanes>(self) -> bool {
        let Self(ribbon, mixed) = self;
        let equation = Directory::new(ribbon.directory(), ribbon.layers.into()).locate(mixed);
        let holds = ribbon.holds_in_lanes::<L>(equation, ribbon.is_deep());
        holds.unwrap_or_else(|| ribbon.holds_plane_by_plane(equation))
    }
}

/// The retrieval of a hash's value.
pub(crate) struct RetrievalQuery<'a>(pub &'a Ribbon, pub u64);

impl Kernel for RetrievalQuery<'_> {
    type Output = Retrieved;

    #[inline(always)]
    fn run<L: Lanes>(self) -> Retrieved {
        self.0.retrieve::<L>(self.1)
    }
}
