//! The moments that `--until` and `--for` name.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use jiff::{Span, ZonedDateTime, civil};

/// The next moment at which the clock shows this time, or a whole date and time.
pub fn until(text: &str, now: &ZonedDateTime) -> Result<SystemTime> {
    let text = text.trim();
    let time_of_day =
        ["%H:%M", "%H:%M:%S", "%I:%M%p", "%I%p"].iter().find_map(|form| civil::Time::strptime(form, text).ok());
    let moment = match (time_of_day, text.parse::<jiff::Timestamp>()) {
        (Some(time), _) => {
            let today = now.with().time(time).build()?;
            if today > *now { today } else { now.tomorrow()?.with().time(time).build()? }.timestamp()
        }
        (None, Ok(moment)) => moment,
        (None, Err(_)) => {
            let moment = text.parse::<civil::DateTime>().ok().context("write a time as 07:00 or 2030-01-31T07:00")?;
            moment.to_zoned_datetime(now.time_zone().clone())?.timestamp()
        }
    };
    ensure!(moment > now.timestamp(), "that time has passed");
    Ok(moment.try_into()?)
}

pub fn after(text: &str, now: &ZonedDateTime) -> Result<SystemTime> {
    let span = text.trim().parse::<Span>().ok().context("write a duration with its unit, such as 8h, 1h30m or 45s")?;
    ensure!(span.is_positive(), "the duration must be more than 0");
    Ok(now.checked_add(span)?.timestamp().try_into()?)
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    /// 22:00 on the night when the clocks go forward.
    fn evening() -> ZonedDateTime {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        civil::date(2030, 3, 30).at(22, 0, 0, 0).to_zoned_datetime(zone).unwrap()
    }

    fn minutes_to(deadline: Result<SystemTime>) -> Option<u64> {
        Some(deadline.ok()?.duration_since(evening().timestamp().try_into().unwrap()).unwrap().as_secs() / 60)
    }

    #[test]
    fn a_time_of_day_is_its_next_occurrence() {
        let minutes = |text| minutes_to(until(text, &evening()));
        for text in ["07:00", "7:00", "07:00:00", "7am", "2030-03-31T07:00", "2030-03-31 07:00", "2030-03-31T05:00Z"] {
            assert_eq!(minutes(text), Some(8 * 60), "{text}");
        }
        assert_eq!(minutes("23:30"), Some(90));
        assert_eq!(["25:00", "7", "soon", "2030-03-30T21:00"].map(minutes), [None; 4]);
    }

    #[test]
    fn a_duration_needs_a_unit() {
        let minutes = |text| minutes_to(after(text, &evening()));
        assert_eq!(["8h", "1h30m", "1.5h", "90 minutes", "120s"].map(minutes), [480, 90, 90, 90, 2].map(Some));
        assert_eq!(["8", "0s", "-1h", "long"].map(minutes), [None; 4]);
    }
}
