//! How many callers reach each rate, with the candidates marked. Both axes are logarithmic.

use std::fmt::Write;

use super::candidates::Candidate;
use super::peaks::Distribution;
use crate::algorithm::Period;

const TOP: f64 = 44.0;
const HEIGHT: f64 = 200.0;
/// The plot leaves so many percent of the width at its left for labels, and takes so many.
const LEFT: f64 = 9.0;
const WIDTH: f64 = 86.0;
const POINTS_IN_A_DECADE: u32 = 40;

/// It holds no text from users. `document/theme.css` styles it.
pub(super) fn plot(peaks: &Distribution, candidates: &[Candidate], period: Period) -> String {
    let largest = candidates
        .iter()
        .map(|candidate| candidate.count)
        .max()
        .unwrap_or(1);
    let across = largest.ilog10() + 1;
    let down = peaks.reaching(0).ilog10() + 1;
    let x = |rate: u64| LEFT + WIDTH * (rate as f64).log10() / f64::from(across);
    let y = |callers: f64| TOP + HEIGHT * (1.0 - callers.max(1.0).log10() / f64::from(down));
    let (bottom, right) = (TOP + HEIGHT, LEFT + WIDTH);

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" class="timeline" width="100%" height="290" role="img" aria-label="Callers by their peak rate">
<text y="12">Callers whose peak is at least this rate</text><text x="{right}%" y="284" text-anchor="end">Rate per {period}. Dashed lines are the candidates.</text>"#
    );
    // Writing to a string cannot fail.
    for callers in (0..=down).map(|power| 10_u64.pow(power)) {
        let (y, label_end) = (y(callers as f64), LEFT - 1.0);
        let _ = write!(
            svg,
            r#"<line class="grid" x1="{LEFT}%" x2="{right}%" y1="{y:.1}" y2="{y:.1}"/><text x="{label_end}%" y="{y:.1}" dy="4" text-anchor="end">{callers}</text>"#
        );
    }
    for rate in (0..=across).map(|power| 10_u64.pow(power)) {
        let _ = write!(
            svg,
            r#"<text x="{:.2}%" y="{bottom}" dy="18" text-anchor="middle">{rate}</text>"#,
            x(rate)
        );
    }
    for (index, Candidate { count, .. }) in candidates.iter().enumerate() {
        // Labels take turns on two lines, since candidates may lie close together.
        let (x, label_y) = (x(*count), TOP - 4.0 - 12.0 * (index % 2) as f64);
        let _ = write!(
            svg,
            r#"<line class="window" x1="{x:.2}%" x2="{x:.2}%" y1="{TOP}" y2="{bottom}"/><text x="{x:.2}%" y="{label_y}" text-anchor="middle">{count}</text>"#
        );
    }
    let points = rates(across)
        .take_while(|rate| *rate <= peaks.at(1_000))
        .chain([peaks.at(1_000).max(1)]);
    let points: Vec<_> = points
        .map(|rate| format!("{:.2},{:.1}", x(rate), y(peaks.reaching(rate) as f64)))
        .collect();
    let _ = write!(
        svg,
        r#"<svg viewBox="0 0 100 290" preserveAspectRatio="none"><polyline class="level" points="{}"/></svg></svg>"#,
        points.join(" ")
    );
    svg
}

/// From 1 to the end of so many decades, at about even distances on the axis.
fn rates(decades: u32) -> impl Iterator<Item = u64> {
    let next = |rate: &u64| Some(rate + (rate * 2 / u64::from(POINTS_IN_A_DECADE)).max(1));
    std::iter::successors(Some(1), next).take_while(move |rate| *rate <= 10_u64.pow(decades))
}
