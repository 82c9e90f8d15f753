//! A line of any length in bounded memory.
//!
//! Points are grouped into stretches of about equal count, and each stretch keeps its lowest and its highest. A spike
//! therefore survives, which it would not if every other point were dropped.

use serde::{Deserialize, Serialize};

/// A line is exact up to this many points. Thinned, it has at most these, its first and its last.
pub const POINTS_PER_LINE_MAX: usize = 2_000;

type Point = (f64, f64);

/// The points of one line, in the order in which they were written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    first: Point,
    last: Point,
    stretches: Vec<Stretch>,
    /// How many points a stretch may take in.
    width: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stretch {
    count: u64,
    /// In the order in which they were written. They are one point twice while `count` is 1.
    kept: [Point; 2],
}

impl Stretch {
    /// Takes in the stretch that follows it, if both fit in `width`.
    fn absorb(&mut self, next: &Self, width: u64) -> bool {
        let count = self.count.saturating_add(next.count);
        if count > width {
            return false;
        }
        let points = [self.kept[0], self.kept[1], next.kept[0], next.kept[1]];
        // In this order a NaN is an extreme, so it is kept. Of equals, these take the first and the last.
        let by_height = |a: &usize, b: &usize| points[*a].1.total_cmp(&points[*b].1);
        let (low, high) = ((0..4).min_by(by_height).unwrap_or(0), (0..4).max_by(by_height).unwrap_or(0));
        *self = Self { count, kept: [points[low.min(high)], points[low.max(high)]] };
        true
    }
}

impl Trace {
    /// A line of one point.
    pub fn new(point: Point) -> Self {
        Self { first: point, last: point, stretches: vec![Stretch { count: 1, kept: [point; 2] }], width: 1 }
    }

    /// Adds a point.
    pub fn push(&mut self, point: Point) {
        self.last = point;
        self.add(Stretch { count: 1, kept: [point; 2] });
        self.thin_to(POINTS_PER_LINE_MAX);
    }

    /// Adds the points that were written next. The caller [thins](Self::thin_to) the result.
    pub fn append(&mut self, next: &Self) {
        self.last = next.last;
        next.stretches.iter().for_each(|stretch| self.add(*stretch));
    }

    /// Like [`Self::append`], without the points whose x it has. Once thinned, it is taken to have all within its range.
    pub fn append_new(&mut self, next: &Self) {
        let known = self.points();
        let range = known[0].0..=known[known.len() - 1].0;
        let is_exact = self.written() == known.len() as u64;
        let is_known = |(x, _): &Point| match is_exact {
            true => known.binary_search_by(|point| point.0.total_cmp(x)).is_ok(),
            false => range.contains(x),
        };
        for stretch in &next.stretches {
            match stretch.kept.each_ref().map(is_known) {
                [true, true] => {}
                [false, false] => self.add(*stretch),
                [is_first_known, _] => {
                    self.add(Stretch { count: 1, kept: [stretch.kept[usize::from(is_first_known)]; 2] })
                }
            }
        }
        if !is_known(&next.last) {
            self.last = next.last;
        }
    }

    fn add(&mut self, stretch: Stretch) {
        if !self.stretches.last_mut().is_some_and(|last| last.absorb(&stretch, self.width)) {
            self.stretches.push(stretch);
        }
    }

    /// Widens the stretches until they keep no more than `points`.
    pub fn thin_to(&mut self, points: usize) {
        let stretches_max = (points / 2).max(1);
        while self.stretches.len() > stretches_max {
            self.width = self.width.max(1).saturating_mul(2);
            self.stretches.dedup_by(|next, stretch| stretch.absorb(next, self.width));
            self.stretches.shrink_to(stretches_max + 1);
        }
    }

    /// How many points were written.
    pub fn written(&self) -> u64 {
        self.stretches.iter().fold(0, |sum, stretch| sum.saturating_add(stretch.count))
    }

    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.stretches[..])
    }

    /// The points that are kept, in the order of x.
    pub fn points(&self) -> Vec<Point> {
        let kept = self.stretches.iter().flat_map(|stretch| &stretch.kept[..stretch.count.min(2) as usize]);
        let mut points: Vec<Point> = kept.copied().collect();
        let bits = |point: &Point| (point.0.to_bits(), point.1.to_bits());
        if points.first().map(bits) != Some(bits(&self.first)) {
            points.insert(0, self.first);
        }
        if points.last().map(bits) != Some(bits(&self.last)) {
            points.push(self.last);
        }
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the scheduler builds it, from posts of `batch` points.
    fn posted(points: &[Point], batch: usize) -> Trace {
        let posts = points.chunks(batch).map(|chunk| {
            let mut trace = Trace::new(chunk[0]);
            chunk[1..].iter().for_each(|&point| trace.push(point));
            trace
        });
        let join = |mut whole: Trace, post| {
            whole.append(&post);
            whole.thin_to(POINTS_PER_LINE_MAX);
            whole
        };
        posts.reduce(join).unwrap()
    }

    fn wavy(count: usize) -> Vec<Point> {
        (0..count).map(|x| (x as f64, (x * 7 % 11 / 2) as f64)).collect()
    }

    #[test]
    fn a_short_line_is_exact() {
        for (count, batch) in [(1, 1), (2, 1), (1_001, 7), (2_000, 1), (2_000, 333), (2_000, 2_000)] {
            assert_eq!(posted(&wavy(count), batch).points(), wavy(count), "{count} by {batch}");
        }
    }

    #[test]
    fn a_rerun_adds_only_what_its_first_run_had_not_come_to() {
        for (first, again) in [(700, 1_900), (700, 300), (50_000, 51_000)] {
            let mut trace = posted(&wavy(first), 100);
            for post in wavy(again).chunks(1_500) {
                trace.append_new(&posted(post, post.len()));
            }
            let points = trace.points();
            assert!(points.windows(2).all(|pair| pair[0].0 < pair[1].0), "{first} and {again}");
            assert_eq!(points.last().unwrap().0 as usize + 1, first.max(again));
            assert!(again > POINTS_PER_LINE_MAX || points == wavy(first.max(again)));
        }
    }

    #[test]
    fn a_long_line_keeps_its_ends_its_spikes_and_an_even_spread() {
        let mut points = wavy(100_003);
        (points[31_337].1, points[60_001].1, points[77_777].1) = (1e9, -1e9, f64::NAN);
        for batch in [1, 999, 30_000, 100_003] {
            let trace = posted(&points, batch);
            let kept = trace.points();
            assert_eq!(trace.written(), 100_003);
            assert!((900..=POINTS_PER_LINE_MAX + 2).contains(&kept.len()), "{} by {batch}", kept.len());
            for x in [0.0, 31_337.0, 60_001.0, 77_777.0, 100_002.0] {
                assert!(kept.iter().any(|point| point.0 == x), "{x} by {batch}");
            }
            assert!(kept.windows(2).all(|pair| (1.0..=512.0).contains(&(pair[1].0 - pair[0].0))), "by {batch}");
        }
    }
}
