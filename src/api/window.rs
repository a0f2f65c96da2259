//! Maintenance windows, such as `Mon-Thu 09:00-16:00 Europe/Berlin`. The zone's wall clock decides.

use std::str::FromStr;

use chrono::{DateTime, Datelike, Days, NaiveDateTime, NaiveTime, TimeDelta, Utc, Weekday};
use chrono_tz::Tz;
use jiff::Timestamp;

/// An annotation on a target, with its windows separated by semicolons.
pub const ANNOTATION: &str = "outfitter.dev/windows";
pub const MAX_WINDOWS: usize = 16;
/// As much of the syntax as a CRD can check.
pub const PATTERN: &str = "^ *[A-Za-z*, -]+ +[0-9]{1,2}:[0-9]{2} *- *[0-9]{1,2}:[0-9]{2} +[^ ]+ *$";

/// Every window recurs within this many days.
const DAYS_AHEAD: u64 = 8;
/// No change of the clocks skips more.
const LONGEST_GAP_MINUTES: i64 = 120;
const MAX_QUOTED_LETTERS: usize = 80;

/// A list of windows as it was written. An empty one is always open.
pub type Windows = Result<Box<[Window]>, WindowError>;

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The days on which it begins.
    days: Vec<Weekday>,
    start: NaiveTime,
    /// On the next day, unless it is after the start.
    end: NaiveTime,
    zone: Tz,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WindowError {
    #[error(
        "{0:.MAX_QUOTED_LETTERS$} is no window; write DAYS HH:MM-HH:MM ZONE, such as Mon-Thu \
         09:00-16:00 Europe/Berlin"
    )]
    Malformed(String),
    #[error("{0:.MAX_QUOTED_LETTERS$} is no day such as Mon, nor a range such as Mon-Thu")]
    Day(String),
    #[error("{0:.MAX_QUOTED_LETTERS$} is no time from 00:00 to 23:59")]
    Time(String),
    #[error("{0:.MAX_QUOTED_LETTERS$} is no time zone such as Europe/Berlin or UTC")]
    Zone(String),
    #[error("there are more than {MAX_WINDOWS} windows")]
    TooMany,
}

/// Why a cluster takes no update now.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Closed {
    #[error("it waits for its window, which opens at {0:.0}")]
    Until(Timestamp),
    #[error("its windows and the set's never meet, so it takes no update")]
    NeverOpen,
    #[error(
        "it takes no update until its annotation outfitter.dev/windows, or the set's spec.windows, \
         is corrected: {0}"
    )]
    Unreadable(WindowError),
}

impl Closed {
    /// `None` if each of the lists is empty or has an open window.
    pub fn at(now: Timestamp, lists: [&Windows; 2]) -> Option<Self> {
        let [one, other] = match lists {
            [Ok(one), Ok(other)] => [one, other],
            [Err(error), _] | [_, Err(error)] => return Some(Self::Unreadable(error.clone())),
        };
        let is_open = |time: &DateTime<Utc>| {
            let has_open = |list: &[Window]| list.is_empty() || list.iter().any(|it| it.has(*time));
            has_open(one) && has_open(other)
        };
        let now = DateTime::from_timestamp(now.as_second(), 0).unwrap_or_default();
        if is_open(&now) {
            return None;
        }
        let starts = one.iter().chain(other).flat_map(|it| it.starts_after(now));
        let first = starts.filter(is_open).min();
        let first = first.and_then(|time| Timestamp::from_second(time.timestamp()).ok());
        Some(first.map_or(Self::NeverOpen, Self::Until))
    }

    /// `None` if it stays closed until someone corrects the windows.
    pub fn opening(&self) -> Option<Timestamp> {
        match self {
            Self::Until(time) => Some(*time),
            Self::NeverOpen | Self::Unreadable(_) => None,
        }
    }
}

pub fn of_annotation(annotation: Option<&str>) -> Windows {
    let written = annotation.unwrap_or_default().split([';', '\n']);
    of_list(written.filter(|window| !window.trim().is_empty()))
}

pub fn of_list<'a>(written: impl Iterator<Item = &'a str>) -> Windows {
    let parse = |(index, text): (usize, &str)| match index {
        MAX_WINDOWS => Err(WindowError::TooMany),
        _ => text.parse(),
    };
    written.enumerate().map(parse).collect()
}

impl Window {
    fn has(&self, time: DateTime<Utc>) -> bool {
        let local = time.with_timezone(&self.zone);
        let (day, time) = (local.weekday(), local.time());
        let has_begun = self.days.contains(&day) && time >= self.start;
        if self.start < self.end {
            has_begun && time < self.end
        } else {
            has_begun || (self.days.contains(&day.pred()) && time < self.end)
        }
    }

    /// The next times at which the wall clock reaches its start, on whatever day.
    fn starts_after(&self, now: DateTime<Utc>) -> impl Iterator<Item = DateTime<Utc>> {
        let today = now.with_timezone(&self.zone).date_naive();
        let dates =
            (0..=DAYS_AHEAD).filter_map(move |days| today.checked_add_days(Days::new(days)));
        let starts = dates.flat_map(|date| self.instants_of(date.and_time(self.start)));
        starts.filter(move |start| *start > now)
    }

    /// A time that is repeated has two. One that is skipped has the moment after the gap.
    fn instants_of(&self, local: NaiveDateTime) -> Vec<DateTime<Utc>> {
        let found = (0..=LONGEST_GAP_MINUTES).find_map(|minutes| {
            let later = local.checked_add_signed(TimeDelta::minutes(minutes))?;
            let mapped = later.and_local_timezone(self.zone);
            Some([mapped.earliest()?.to_utc(), mapped.latest()?.to_utc()])
        });
        found.map(Vec::from).unwrap_or_default()
    }
}

impl FromStr for Window {
    type Err = WindowError;

    fn from_str(text: &str) -> Result<Self, WindowError> {
        let text = text.trim();
        let malformed = || WindowError::Malformed(quoted(text));
        let (rest, zone) = text
            .rsplit_once(char::is_whitespace)
            .ok_or_else(malformed)?;
        let first_digit = rest.find(|letter: char| letter.is_ascii_digit());
        let (days, times) = rest.split_at(first_digit.ok_or_else(malformed)?);
        let (start, end) = times.split_once('-').ok_or_else(malformed)?;
        let days: Result<Vec<_>, _> = days.split(',').map(days_of).collect();
        Ok(Self {
            days: days?.concat(),
            start: time_of(start)?,
            end: time_of(if end.trim() == "24:00" { "00:00" } else { end })?,
            zone: zone.parse().map_err(|_| WindowError::Zone(quoted(zone)))?,
        })
    }
}

/// A range may run over the end of the week.
fn days_of(text: &str) -> Result<Vec<Weekday>, WindowError> {
    let range = match text.trim() {
        "*" => "Mon-Sun",
        range => range,
    };
    let day = |name: &str| (name.trim().parse()).map_err(|_| WindowError::Day(quoted(range)));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last): (Weekday, Weekday) = (day(first)?, day(last)?);
    let next = |day: &Weekday| (*day != last).then(|| day.succ());
    Ok(std::iter::successors(Some(first), next).collect())
}

fn time_of(text: &str) -> Result<NaiveTime, WindowError> {
    NaiveTime::parse_from_str(text.trim(), "%H:%M").map_err(|_| WindowError::Time(quoted(text)))
}

fn quoted(text: &str) -> String {
    format!("{:?}", text.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next opening, or `open`, or the message.
    fn at(time: &str, of_set: &str, of_target: &str) -> String {
        let lists = [of_set, of_target].map(|list| of_annotation(Some(list)));
        match Closed::at(format!("{time}Z").parse().unwrap(), lists.each_ref()) {
            None => "open".into(),
            Some(Closed::Until(time)) => time.to_string().replace(":00Z", ""),
            Some(other) => other.to_string(),
        }
    }

    #[test]
    fn a_window_over_midnight_belongs_to_the_day_on_which_it_begins() {
        // 7 January 2026 is a Wednesday, and Tokyo is nine hours ahead.
        for (time, expected) in [
            ("2026-01-06T16:00", "2026-01-07T13:00"),
            ("2026-01-07T13:00", "open"),
            ("2026-01-07T16:59", "open"),
            ("2026-01-07T17:00", "2026-01-14T13:00"),
        ] {
            assert_eq!(
                at(time, "", "Wed 22:00-02:00 Asia/Tokyo"),
                expected,
                "{time}"
            );
        }
        assert_eq!(at("2026-01-07T00:00", "* 00:00-00:00 UTC", ""), "open");
    }

    #[test]
    fn the_wall_clock_decides_at_both_changes_of_daylight_saving_time() {
        // Berlin skips 02:00 to 03:00 on 29 March 2026, and repeats it on 25 October.
        for (time, window, expected) in [
            ("2026-03-28T12:00", "02:30-04:00", "2026-03-29T01:00"),
            ("2026-03-29T01:59", "02:30-04:00", "open"),
            ("2026-03-29T02:00", "02:30-04:00", "2026-04-05T00:30"),
            ("2026-03-28T12:00", "02:10-02:50", "2026-04-05T00:10"),
            ("2026-10-24T12:00", "02:10-02:50", "2026-10-25T00:10"),
            ("2026-10-25T00:55", "02:10-02:50", "2026-10-25T01:10"),
            ("2026-10-25T01:20", "02:10-02:50", "open"),
            ("2026-10-25T01:50", "02:10-02:50", "2026-11-01T01:10"),
        ] {
            let window = format!("Sun {window} Europe/Berlin");
            assert_eq!(at(time, &window, ""), expected, "{time} {window}");
        }
    }

    #[test]
    fn both_lists_must_have_an_open_window() {
        let (time, office) = ("2026-01-05T10:00", "Mon-Thu 09:00-16:00 Europe/Berlin");
        let early = "Sat 01:00-05:00 UTC; Tue 23:00-02:00 Asia/Tokyo";
        assert_eq!(at(time, office, ""), "open");
        assert_eq!(at(time, office, early), "2026-01-06T14:00");
        assert!(at(time, office, "Fri-Sun 09:00-16:00 UTC").contains("never meet"));
    }

    #[test]
    fn a_window_is_read_as_people_type_it_or_the_error_names_its_part() {
        let clean = of_annotation(Some("Sat,Sun,Mon 09:00-00:00 UTC"));
        for typed in [
            " saturday - MON  9:00 - 24:00\tUTC;\r\n",
            "Sat, Sun-Mon 09:00-00:00 UTC",
        ] {
            assert_eq!(of_annotation(Some(typed)), clean, "{typed}");
        }
        for (written, cause) in [
            ("Mon 09:00-16:00", "is no window"),
            ("09:00-16:00 UTC", "is no day"),
            ("Mo-Fr 09:00-16:00 UTC", "\"Mo-Fr\" is no day"),
            ("Mon 09:00-25:00 UTC", "\"25:00\" is no time"),
            ("Mon 09:00-16:00 Berlin", "\"Berlin\" is no time zone"),
            (&"* 09:00-16:00 UTC;".repeat(17), "more than 16"),
        ] {
            let message = at("2026-01-05T10:00", "", written);
            assert!(message.contains(cause), "{message}");
        }
    }
}
