//! The charts of one board.

use std::sync::Arc;

use callsheet_protocol::board::{Axes, CurveContents, Line, POINTS_PER_LINE_MAX, Trace};

const CURVES_MAX: usize = 100;
/// Of all curves together.
const LINES_MAX: usize = 1_000;
/// Lines share these equally, so that a board is quick to send and to draw however many it has.
const POINTS_MAX: usize = 64_000;

#[derive(Default)]
pub struct Curves {
    curves: Vec<Curve>,
    lines: usize,
}

struct Curve {
    name: Arc<str>,
    axes: Axes,
    lines: Vec<(Arc<str>, Trace)>,
}

impl Curves {
    /// Returns how many points were dropped.
    pub fn add(&mut self, name: Arc<str>, axes: &Axes, line: Arc<str>, trace: Trace, is_rerun: bool) -> u64 {
        let (share, has_room) = (self.share(), self.lines < LINES_MAX);
        let place = self.curves.iter().position(|curve| curve.name == name).unwrap_or(self.curves.len());
        if place == self.curves.len() && place < CURVES_MAX && has_room {
            self.curves.push(Curve { name, axes: Axes::default(), lines: Vec::new() });
        }
        let Some(curve) = self.curves.get_mut(place) else { return trace.written() };
        curve.axes.update(axes);
        match curve.lines.iter_mut().find(|(known, _)| *known == line) {
            Some((_, known)) => {
                if is_rerun {
                    known.append_new(&trace)
                } else {
                    known.append(&trace)
                }
                known.thin_to(share);
            }
            None if has_room => {
                curve.lines.push((line, trace));
                self.lines += 1;
                let share = self.share();
                self.curves.iter_mut().flat_map(|curve| &mut curve.lines).for_each(|(_, trace)| trace.thin_to(share));
            }
            None => return trace.written(),
        }
        0
    }

    fn share(&self) -> usize {
        (POINTS_MAX / self.lines.max(1)).min(POINTS_PER_LINE_MAX)
    }

    pub fn contents(&self) -> Vec<CurveContents> {
        self.curves.iter().map(Curve::contents).collect()
    }
}

impl Curve {
    fn contents(&self) -> CurveContents {
        let mut curve = CurveContents::default();
        curve.name = self.name.to_string();
        Axes { x_label: curve.x_label, y_label: curve.y_label, log_y: curve.log_y } = self.axes.clone();
        for (name, trace) in &self.lines {
            let mut line = Line::default();
            (line.name, line.points, line.written) = (name.to_string(), trace.points(), trace.written());
            curve.lines.push(line);
        }
        curve
    }
}
