//! Linear referencing: positions along a line, given as fractions of its length.

use super::edge::{Edge, squared_distance};
use crate::error::bail;
use crate::{Coord, Metric, Result, Shape};

/// The fraction of the length that lies before each vertex.
fn fractions(line: &[Coord]) -> Vec<f64> {
    let mut walked = vec![0.0];
    for edge in line.windows(2) {
        walked.push(walked[walked.len() - 1] + Metric::Plane.between(edge[0], edge[1]));
    }
    let total = walked[walked.len() - 1];
    walked.iter().map(|length| if total > 0.0 { length / total } else { 0.0 }).collect()
}

/// `None` if the line is empty.
pub fn interpolate(line: &[Coord], fraction: f64) -> Result<Option<Coord>> {
    if !(0.0..=1.0).contains(&fraction) {
        bail!(Argument, "the fraction {fraction} is not between 0 and 1");
    }
    let fractions = fractions(line);
    Ok(match fractions.partition_point(|&before| before <= fraction) {
        _ if fraction == 0.0 => line.first().copied(),
        next if (1..line.len()).contains(&next) => {
            let part = (fraction - fractions[next - 1]) / (fractions[next] - fractions[next - 1]);
            Some(line[next - 1].towards(line[next], part))
        }
        _ => line.last().copied(),
    })
}

/// The first fraction of a line's length at which it is nearest to a point.
pub fn locate_along(line: &[Coord], point: Coord) -> Option<f64> {
    let edge = |at: usize| Edge(line[at - 1].xy(), line[at].xy());
    let gap = |at: &usize| squared_distance(edge(*at).nearest(point.xy()), point.xy());
    let at = (1..line.len()).min_by(|a, b| gap(a).total_cmp(&gap(b)))?;
    let fractions = fractions(line);
    Some(fractions[at - 1] + (fractions[at] - fractions[at - 1]) * edge(at).fraction(point.xy()))
}

pub fn substring(line: &[Coord], from: f64, to: f64) -> Result<Option<Shape>> {
    let (Some(start), Some(end)) = (interpolate(line, from)?, interpolate(line, to)?) else {
        return Ok(None);
    };
    if from > to {
        bail!(Argument, "the first fraction must not be greater than the second");
    } else if from == to {
        return Ok(Some(Shape::Point(Some(start))));
    }
    let between = line.iter().zip(fractions(line)).filter(|(_, fraction)| from < *fraction && *fraction < to);
    let mut part: Vec<_> = [start].into_iter().chain(between.map(|(at, _)| *at)).chain([end]).collect();
    part.dedup();
    Ok(Some(if part.len() > 1 { Shape::Line(part) } else { Shape::Point(Some(start)) }))
}
