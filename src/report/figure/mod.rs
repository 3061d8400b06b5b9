//! The report's figures, each from plain numbers to the text of an SVG file.

mod canvas;
mod factor;
mod job;
mod variants;

pub use factor::{Curve, FactorAxis, curve, widening};
pub use job::{ClassRange, growth, sets, whiskers};
pub use variants::{BandPoint, Spread, band, distribution, trade_off};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        analysis::{Segment, Verdict},
        numeric::Interval,
    };

    #[test]
    fn an_image_that_fails_by_its_class_alone_is_coloured_as_failing() {
        let values = vec![(0.1, Some(Verdict::Fail)), (0.5, Some(Verdict::Fail))];
        let spread = Spread {
            name: "a",
            bytes: 1,
            compressed_bytes: 1,
            verdict: Verdict::Fail,
            threshold: None,
            median: 0.3,
            values,
        };
        let svg = distribution(&[spread]).unwrap();
        let (bars, legend) = (2, 1);
        assert_eq!([svg.matches("#D55E00").count(), svg.matches("#009E73").count()], [bars + legend, legend]);
        assert!(!svg.contains("threshold"));
    }

    #[test]
    fn degenerate_numbers_still_draw() {
        for value in [0.0, 1e-320, 1e308, f64::INFINITY, f64::NAN] {
            let (name, range) = ("<a\u{1b}>", Interval::new(-value, value));
            let classes = [ClassRange { name: name.into(), original: value, variant: range, difference: range }];
            let values = vec![(value, None)];
            let spread = [Spread {
                name,
                bytes: 0,
                compressed_bytes: 0,
                verdict: Verdict::Fail,
                threshold: Some(value),
                median: value,
                values,
            }];
            let points = [BandPoint { original: value, range, samples: vec![value] }];
            let axis = FactorAxis { name: "contrast", range: Interval::point(1.0), anchor: 1.0 };
            let segments = &[Segment { factors: axis.range, witnessed: value, proved: value, same_class: Some(false) }];
            let (threshold, holds) = (Some(value), Some(axis.range));
            let along = Curve { segments, allowance: value, threshold, holds, witness: (1.0, value), image: None };
            for svg in [
                curve(name, &axis, &along),
                widening(name, &axis, &[name], |_, _| 0.0),
                whiskers(name, &classes, value, None),
                trade_off(&spread),
                distribution(&spread),
                band(name, &points),
            ] {
                let svg = svg.unwrap();
                assert!(svg.contains(r"&lt;a\u{1b}&gt;") && !svg.contains('\u{1b}'), "{svg}");
            }
        }
    }
}
