//! Gaussian elimination, one group of columns at a time, over all pending equations at once.
//!
//! At most 64 equations can be pending, as they all lie in one window of 64 columns. They are held
//! transposed, so clearing a column from all of them takes a fixed run of vector operations with no
//! branch. Inserting them one by one would take a chain of dependent loads of unpredictable length.

use std::hint::{black_box, select_unpredictable};

use super::{Entry, GROUP_SLOTS, PLANES, TAIL_GROUPS, WINDOW_GROUPS, coefficients};
use crate::simd::{LANES, Lanes};

pub(super) const ROWS: usize = WINDOW_GROUPS * GROUP_SLOTS;
/// Sentinel for a column without a pivot.
const NO_ROW: u8 = ROWS as u8;
/// An equation in 16-bit limbs: one of coefficients for each group, then two of fingerprint.
const LIMBS: usize = WINDOW_GROUPS + 2;

/// For each slot of a group, the equation that determines it from the next three groups alone, or
/// zeros if the slot is free. Limb by limb, without the limb of the group itself.
pub(super) type Pivots = [[u16; GROUP_SLOTS]; LIMBS - 1];

/// The lanes from `ROWS - row` on have a top bit at `row` alone.
const ONE_ROW: [u16; 2 * ROWS] = {
    let mut lanes = [0; 2 * ROWS];
    lanes[ROWS] = 0x8000;
    lanes
};

/// One limb of every row.
type Limb<L> = [L; ROWS / LANES];

#[inline(always)]
fn load<L: Lanes>(rows: &[u16]) -> Limb<L> {
    let lanes = rows[..ROWS].as_chunks().0;
    [L::load(&lanes[0]), L::load(&lanes[1]), L::load(&lanes[2]), L::load(&lanes[3])]
}

/// The rows that have `column`.
#[inline(always)]
fn rows_with<L: Lanes>([a, b, c, d]: Limb<L>, column: usize) -> u64 {
    let bits = (15 - column % GROUP_SLOTS) as u32;
    let low = a.shift_left(bits).top_bits(b.shift_left(bits));
    let high = c.shift_left(bits).top_bits(d.shift_left(bits));
    u64::from(low) | u64::from(high) << 32
}

/// The equations that are inserted and are not yet a pivot. Unused rows are unspecified.
#[derive(Clone)]
#[repr(align(64))]
pub(super) struct Band {
    limbs: [[u16; ROWS]; LIMBS],
    /// `inserted[age]` marks the rows inserted at least `age` groups ago.
    inserted: [u64; WINDOW_GROUPS],
    /// Equations that followed from earlier ones, as those of duplicate hashes do.
    pub(super) redundant: usize,
}

impl Band {
    pub(super) const EMPTY: Self =
        Self { limbs: [[0; ROWS]; LIMBS], inserted: [0; WINDOW_GROUPS], redundant: 0 };

    #[inline(always)]
    pub(super) fn pending(&self) -> usize {
        self.inserted[0].count_ones() as usize
    }

    /// Adds the keys whose window starts at the current group. False if they cannot fit.
    #[inline(always)]
    pub(super) fn insert_keys(&mut self, keys: &[impl Entry]) -> bool {
        if self.pending() + keys.len() > ROWS {
            return false;
        }
        let mut free = !self.inserted[0];
        for key in keys {
            let mixed = key.hash();
            let row = free.trailing_zeros() as usize % ROWS;
            free &= free.wrapping_sub(1);
            let fingerprint = (mixed ^ u64::from(key.value())) % (1 << PLANES);
            let equation = u128::from(fingerprint) << 64 | u128::from(coefficients(mixed));
            for (index, limb) in self.limbs.iter_mut().enumerate() {
                limb[row] = (equation >> (16 * index)) as u16;
            }
        }
        self.inserted[0] = !free;
        true
    }

    /// Clears the current group's columns and moves on to the next group. False if the keys
    /// inserted [`TAIL_GROUPS`] groups ago, whose window ends here, contradict those before them.
    #[inline(always)]
    pub(super) fn eliminate<L: Lanes>(&mut self, pivots: &mut Pivots) -> bool {
        let mut first = load::<L>(&self.limbs[0]);
        let [mut pending, older @ ..] = self.inserted;
        let mut pivot_rows = [NO_ROW; GROUP_SLOTS];
        let mut next_candidates = rows_with(first, 0);
        for (column, pivot_row) in pivot_rows.iter_mut().enumerate() {
            // The next column is read before this one is cleared and then corrected, so that the
            // choice of its pivot does not wait for the vectors.
            let candidates =
                std::mem::replace(&mut next_candidates, rows_with(first, column + 1)) & pending;
            if candidates == 0 {
                continue;
            }
            // The oldest row goes first, so that no pending row grows past the end of its window.
            let mut oldest = candidates;
            for rows in older.map(|inserted| candidates & inserted) {
                oldest = select_unpredictable(rows != 0, rows, oldest);
            }
            let row = oldest.trailing_zeros() as usize % ROWS;
            next_candidates ^= select_unpredictable(next_candidates >> row & 1 != 0, candidates, 0);
            pending ^= 1 << row;
            *pivot_row = row as u8;

            // Earlier pivots are cleared too, which leaves the group's slots independent.
            let mut hit = load::<L>(&ONE_ROW[ROWS - row..]);
            for (hit, lanes) in hit.iter_mut().zip(first) {
                *hit = hit.xor(lanes.shift_left(15 - column as u32)).spread_top();
            }
            // Without `black_box`, the compiler keeps copies of the limbs and doubles the stores.
            let [own, later @ ..] = black_box(&mut self.limbs);
            first = xor_row(own, first, row, hit);
            for limb in later {
                xor_row(limb, load(limb), row, hit);
            }
        }
        for (column, row) in pivot_rows.into_iter().map(usize::from).enumerate() {
            for (pivot, limb) in pivots.iter_mut().zip(&self.limbs[1..]) {
                pivot[column] = limb.get(row).copied().unwrap_or(0);
            }
        }
        self.advance(pending)
    }

    #[inline(always)]
    fn advance(&mut self, pending: u64) -> bool {
        // These rows have no coefficient left: each says 0 = 0, or is a contradiction.
        let expired = self.inserted[TAIL_GROUPS] & pending;
        if expired != 0 {
            let is_zero = |row: usize| self.limbs.iter().all(|limb| limb[row] == 0);
            if !(0..ROWS).filter(|row| expired >> row & 1 != 0).all(is_zero) {
                return false;
            }
            self.redundant += expired.count_ones() as usize;
        }
        let [all, one, two, _] = self.inserted.map(|rows| rows & pending & !expired);
        self.inserted = [all, all, one, two];
        self.limbs.copy_within(1..WINDOW_GROUPS, 0);
        self.limbs[TAIL_GROUPS] = [0; ROWS];
        true
    }
}

/// Adds `row` to the rows that are `hit`, in a limb that now holds `lanes`.
#[inline(always)]
fn xor_row<L: Lanes>(
    limb: &mut [u16; ROWS],
    mut lanes: Limb<L>,
    row: usize,
    hit: Limb<L>,
) -> Limb<L> {
    let addend = L::splat(limb[row]);
    for ((stored, lanes), hit) in limb.as_chunks_mut().0.iter_mut().zip(&mut lanes).zip(hit) {
        *lanes = lanes.xor(addend.and(hit));
        *stored = lanes.store();
    }
    lanes
}
