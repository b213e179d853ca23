//! Converts the curve of a range filter to cells for the allocator.

use tamis_allocator::{Cell, Curve};

/// The lower convex hull of a filter's points of resident bytes and expected rate. It starts at
/// `(0, 1)`, and its rates fall strictly.
#[derive(Clone)]
pub(super) struct RangeCurve {
    points: Box<[(u64, f64)]>,
}

impl RangeCurve {
    /// `points` must be sorted by bytes.
    pub fn new(points: impl IntoIterator<Item = (u64, f64)>) -> Self {
        let get_slope = |from: (u64, f64), to: (u64, f64)| (from.1 - to.1) / (to.0 - from.0) as f64;
        let mut hull = vec![(0, 1.0)];
        for point in points {
            if !hull.last().is_some_and(|last| point.0 > last.0 && (0.0..last.1).contains(&point.1))
            {
                continue;
            }
            while let [.., before, last] = hull[..]
                && get_slope(before, last) <= get_slope(last, point)
            {
                hull.pop();
            }
            hull.push(point);
        }
        Self { points: hull.into() }
    }

    /// The expected rate at `bytes`, interpolated.
    pub fn get_rate(&self, bytes: u64) -> f64 {
        let index = self.points.partition_point(|point| point.0 <= bytes);
        let (from_bytes, from_rate) = self.points[index - 1];
        self.points.get(index).map_or(from_rate, |&(to_bytes, to_rate)| {
            let fraction = (bytes - from_bytes) as f64 / (to_bytes - from_bytes) as f64;
            from_rate + (to_rate - from_rate) * fraction
        })
    }

    /// One cell with a single plane for each segment. Their gains for each byte fall, so the
    /// allocator fills them in order, and the filter's size is the sum of their bytes.
    pub fn to_cells(&self, weight: f64) -> impl Iterator<Item = Cell> {
        self.points.array_windows().map(move |[from, to]| {
            let plane_bytes = to.0 - from.0;
            Cell {
                // One plane halves the cell's weight.
                weight: 2.0 * weight * (from.1 - to.1),
                max_bytes: plane_bytes,
                ..Cell::new(1, Curve::Planes { plane_bytes })
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use tamis_allocator::{Policy, allocate};

    use super::*;

    #[test]
    fn hull_omits_points_that_are_concave_flat_or_invalid() {
        let points = [
            (0, 1.0),
            (100, 0.9),
            (200, 0.4),
            (250, f64::NAN),
            (300, 0.3),
            (400, 0.3),
            (500, -1.0),
        ];
        let curve = RangeCurve::new(points);
        assert_eq!(*curve.points, [(0, 1.0), (200, 0.4), (300, 0.3)]);
        assert_eq!([0, 100, 1000].map(|bytes| curve.get_rate(bytes)), [1.0, 0.7, 0.3]);
    }

    #[test]
    fn four_times_the_weight_gets_two_more_planes() {
        let curve =
            RangeCurve::new((1..=20).map(|planes| (100 * planes, (-(planes as f64)).exp2())));
        let cells: Vec<Cell> = curve.to_cells(1.0).chain(curve.to_cells(4.0)).collect();
        let bytes = allocate(&cells, 1800, Policy::Optimal).unwrap();
        assert_eq!([&bytes[..20], &bytes[20..]].map(|b| b.iter().sum::<u64>()), [800, 1000]);
    }
}
