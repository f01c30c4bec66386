//! Time zones: finding one by name, and moving between its local time and UTC.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::calendar::DAYS_PER_ERA;
use super::{DAY, SECOND, checked_timestamp, is_finite};
use crate::{Result, err};

/// The abbreviations that input takes, by their minutes east of Greenwich.
const ABBREVIATIONS: &[(i32, &str)] = &[
    (-600, "HST TAHT"),
    (-570, "MART"),
    (-540, "AKST GAMT"),
    (-480, "AKDT PST"),
    (-420, "MST PDT"),
    (-360, "CST GALT MDT"),
    (-300, "ACT CDT COT EST PET"),
    (-240, "AMT AST BOT EDT"),
    (-210, "NFT NST"),
    (-180, "ADT BRA BRT CLST GFT PMST PYST UYT WGT"),
    (-150, "NDT"),
    (-120, "BRST FNT PMDT UYST WGST"),
    (-60, "AZOT EGT FNST"),
    (0, "AZOST EGST GMT UCT UT UTC WET Z ZULU"),
    (60, "BST CET MET MEZ WAT WETDST"),
    (120, "BDST CEST CETDST EET IST MEST MESZ METDST SAST"),
    (180, "EAT EEST EETDST FET IDT"),
    (210, "IRT"),
    (240, "MSD MUT RET SCT"),
    (270, "AFT"),
    (300, "MUST MVT PKT TFT TJT UZT"),
    (345, "NPT"),
    (360, "ALMT BDT BTT KGST PKST UZST XJT YEKST"),
    (390, "MMT"),
    (420, "ALMST CXT ICT WAST"),
    (480, "AWST BNT BORT CCT HKT MYT PHT WADT"),
    (525, "ACWST"),
    (540, "AWSST JAYT JST KST PWT ULAST WDT"),
    (570, "ACST CAST"),
    (600, "AEST CHUT DDUT KDT LIGT MPT PGT TRUT YAPT"),
    (630, "ACDT ACSST CADT LHST SADT"),
    (660, "AEDT AESST PONT VUT"),
    (720, "FJT GILT MHT NZST NZT TVT WAKT WFT"),
    (765, "CHAST"),
    (780, "FJST NZDT TOT"),
    (825, "CHADT"),
];

/// The abbreviations whose offset has changed over the years. Each means a zone's time at the date given.
const CHANGED_ABBREVIATIONS: &[(&str, &str)] = &[
    ("America/Argentina/Buenos_Aires", "ART ARST"),
    ("America/Asuncion", "PYT"),
    ("America/Caracas", "VET"),
    ("America/Guyana", "GYT"),
    ("America/Santiago", "CLT"),
    ("Antarctica/Davis", "DAVT"),
    ("Antarctica/Mawson", "MAWT"),
    ("Asia/Anadyr", "ANAST ANAT"),
    ("Asia/Ashgabat", "TMT"),
    ("Asia/Baku", "AZST AZT"),
    ("Asia/Bishkek", "KGT"),
    ("Asia/Colombo", "LKT"),
    ("Asia/Irkutsk", "IRKST IRKT"),
    ("Asia/Kamchatka", "PETST PETT"),
    ("Asia/Krasnoyarsk", "KRAST KRAT"),
    ("Asia/Magadan", "MAGST MAGT"),
    ("Asia/Novosibirsk", "NOVST NOVT"),
    ("Asia/Omsk", "OMSST OMST"),
    ("Asia/Singapore", "SGT"),
    ("Asia/Tbilisi", "GEST GET"),
    ("Asia/Ulaanbaatar", "ULAT"),
    ("Asia/Vladivostok", "VLAST VLAT"),
    ("Asia/Yakutsk", "YAKST YAKT"),
    ("Asia/Yekaterinburg", "YEKT"),
    ("Asia/Yerevan", "AMST"),
    ("Atlantic/Stanley", "FKST FKT"),
    ("Australia/Lord_Howe", "LHDT"),
    ("Europe/Volgograd", "VOLT"),
    ("Indian/Chagos", "IOT"),
    ("Pacific/Easter", "EASST EAST"),
    ("Pacific/Fakaofo", "TKT"),
    ("Pacific/Kiritimati", "LINT"),
    ("Pacific/Kosrae", "KOST"),
    ("Pacific/Niue", "NUT"),
    ("Pacific/Rarotonga", "CKT"),
];

const MOSCOW_WINTER_TIME: &str = "MSK";
/// MSK is Moscow's winter time, which was +04 between these two instants and +03 otherwise.
const MOSCOW_AHEAD_SECONDS: [i32; 2] = [1_301_180_400, 1_414_274_400];

const SECONDS_PER_ERA: i64 = DAYS_PER_ERA * (DAY / SECOND);
/// The zone library stops at the years ±9999. Before this many eras from 1970 no zone has rules,
/// and after it the rules repeat with the calendar.
const KNOWN_ERAS: i64 = 10;

pub fn fixed(seconds_east: i64) -> Option<TimeZone> {
    Offset::from_seconds(seconds_east.try_into().ok()?).ok().map(TimeZone::fixed)
}

pub(super) fn abbreviation(name: &str) -> Option<TimeZone> {
    let listed = |names: &str| names.split(' ').any(|known| known.eq_ignore_ascii_case(name));
    if name.eq_ignore_ascii_case(MOSCOW_WINTER_TIME) {
        return moscow_winter_time();
    }
    if let Some((zone, _)) = CHANGED_ABBREVIATIONS.iter().find(|(_, names)| listed(names)) {
        return TimeZone::get(zone).ok();
    }
    ABBREVIATIONS
        .iter()
        .find(|(_, names)| listed(names))
        .and_then(|(minutes, _)| fixed(i64::from(*minutes) * 60))
}

/// No named zone has just these rules, so they are written as a zone file of version 1 (RFC 8536).
fn moscow_winter_time() -> Option<TimeZone> {
    const LABEL: &[u8] = b"MSK\0";
    let mut file = [&b"TZif"[..], &[0; 16]].concat();
    // The counts: three kinds of record that are absent, then changes, offsets and label bytes.
    let counts = [0, 0, 0, 2, 2, LABEL.len() as i32];
    file.extend(counts.into_iter().chain(MOSCOW_AHEAD_SECONDS).flat_map(i32::to_be_bytes));
    file.extend([1, 0]);
    for hours in [3_i32, 4] {
        file.extend((hours * 3600).to_be_bytes().into_iter().chain([0, 0]));
    }
    file.extend(LABEL);
    TimeZone::tzif(MOSCOW_WINTER_TIME, &file).ok()
}

/// Takes an abbreviation, a zone's name, or a POSIX rule, whose offsets count westward.
pub fn find(name: &str) -> Result<TimeZone> {
    abbreviation(name)
        .or_else(|| TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()))
        .or_else(|| posix(&name.to_uppercase()))
        .ok_or_else(|| err!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"))
}

/// Unlike POSIX, PostgreSQL lets a rule have a label of any length or none, and summer time without dates.
fn posix(rule: &str) -> Option<TimeZone> {
    let unlabelled = rule.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    [rule.to_owned(), format!("{rule},M3.2.0,M11.1.0"), format!("STD{unlabelled}")]
        .iter()
        .find_map(|rule| TimeZone::posix(rule).ok())
}

/// An instant that the zone library knows and that has the same offset in every zone.
#[inline]
fn stand_in(seconds: i64) -> Timestamp {
    let limit = KNOWN_ERAS * SECONDS_PER_ERA;
    let known = if seconds > limit { limit + seconds % SECONDS_PER_ERA } else { seconds.max(-limit) };
    Timestamp::from_second(known).unwrap_or_default()
}

/// The zone's offset at an instant, in seconds east.
#[inline]
pub fn offset_at(zone: &TimeZone, instant: i64) -> i64 {
    if *zone == TimeZone::UTC {
        return 0;
    }
    zone.to_offset(stand_in(instant.div_euclid(SECOND))).seconds().into()
}

/// What the zone calls its time at an instant, such as `CEST`.
pub fn label_at(zone: &TimeZone, instant: i64) -> String {
    zone.to_offset_info(stand_in(instant.div_euclid(SECOND))).abbreviation().to_owned()
}

/// The day and time on the zone's clocks at a finite instant.
#[inline]
pub fn local_day_and_time(zone: Option<&TimeZone>, instant: i64) -> (i64, i64) {
    super::split(instant.saturating_add(zone.map_or(0, |zone| offset_at(zone, instant) * SECOND)))
}

#[inline]
pub fn to_local(zone: &TimeZone, instant: i64) -> Result<i64> {
    if !is_finite(instant) {
        return Ok(instant);
    }
    checked_timestamp(i128::from(instant) + i128::from(offset_at(zone, instant) * SECOND))
}

/// The instant of a local timestamp, which may be infinite.
#[inline]
pub fn to_instant(zone: &TimeZone, local: i64) -> Result<i64> {
    if is_finite(local) { resolve(Some(zone), local.into()) } else { Ok(local) }
}

/// Checks a local time's range, after making it an instant if there is a zone. A time that the
/// clocks skipped takes the offset before the change, and one that they repeated the offset after.
#[inline]
pub fn resolve(zone: Option<&TimeZone>, local: i128) -> Result<i64> {
    let Some(zone) = zone.filter(|zone| **zone != TimeZone::UTC) else { return checked_timestamp(local) };
    let seconds = (local.clamp(i64::MIN.into(), i64::MAX.into()) as i64).div_euclid(SECOND);
    let offset = match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(stand_in(seconds))).offset() {
        AmbiguousOffset::Unambiguous { offset } => offset,
        // An abbreviation stands for an offset, and has its new meaning as soon as the clocks change.
        AmbiguousOffset::Gap { after, .. } if zone.iana_name() == Some(MOSCOW_WINTER_TIME) => after,
        AmbiguousOffset::Gap { before, .. } => before,
        AmbiguousOffset::Fold { after, .. } => after,
    };
    checked_timestamp(local - i128::from(i64::from(offset.seconds()) * SECOND))
}
