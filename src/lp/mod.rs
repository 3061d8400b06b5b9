//! Linear programs. HiGHS proposes, and nothing that it says counts until it is checked here, by weak
//! duality in directed rounding (Neumaier and Shcherbina, 2004). Soundness depends on that check alone.

mod polytope;
mod solver;

pub use polytope::{Polytope, Row};
pub use solver::{Mixed, Solution, Solver};

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::numeric::Interval;

    fn triangle(limit: f64) -> Polytope {
        let row = Row { terms: vec![(0, 1.0), (1, 1.0)], range: Interval::new(f64::NEG_INFINITY, limit) };
        Polytope { columns: vec![Interval::new(0.0, 1.0); 2], rows: vec![row] }
    }

    fn maximise(polytope: &Polytope, objective: &[f64]) -> Solution {
        Solver::new(polytope, Duration::from_secs(10)).maximise(objective)
    }

    #[test]
    fn the_bound_is_the_optimum_at_any_scale() {
        for scale in [1.0, 1e-12, 1e12] {
            let solution = maximise(&triangle(1.5), &[2.0 * scale, scale]);
            assert!(2.5 * scale <= solution.bound && solution.bound < 2.500001 * scale, "{}", solution.bound);
            assert_eq!(solution.point, Some(vec![1.0, 0.5]));
        }
    }

    #[test]
    fn only_a_checked_ray_shows_a_set_empty() {
        assert_eq!(maximise(&triangle(-0.01), &[1.0, 1.0]).bound, f64::NEG_INFINITY);
        assert!(maximise(&triangle(0.0), &[1.0, 1.0]).bound >= 0.0);
    }

    #[test]
    fn wrong_multipliers_only_loosen_the_bound() {
        for multiplier in [-3.0, 0.0, 0.3, 7.0, f64::NAN, f64::INFINITY] {
            assert!(triangle(1.5).bound(&[2.0, 1.0], &[multiplier]) >= 2.5);
        }
    }
}
