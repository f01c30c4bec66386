//! Detects a file's encoding, from its byte-order mark or else with `chardetng`.

use std::collections::HashSet;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use memchr::memrchr2;
use seine_types::{Result, err};

use crate::batches::builder::for_display;
use crate::io::InputFile;

/// The detector is slow, so it is shown only this much of the lines that are not ASCII.
const SAMPLE_BYTES: usize = 32 << 10;
/// Fewer different characters than this do not tell one code page from another: `£5` is also `Ł5`.
const MIN_DISTINCT_CHARACTERS: usize = 3;
/// The detector answers Windows-1252 when it cannot tell. With these characters, which are common letters
/// in Windows-1250, that answer counts only if one more word, `še` in Windows-1250, does not change it.
const RARE_IN_WESTERN: [char; 8] = ['ì', 'ò', 'ù', 'õ', 'û', '³', '¹', '¿'];
const CENTRAL_WORD: &[u8] = b"\n\x9Ae\n";

/// Returns the encoding and, if it was guessed, a decoded line for the user to check.
pub(super) fn find(input: &InputFile) -> Result<(&'static Encoding, Option<String>)> {
    let sample = sample(input)?;
    if let Some((stated, _)) = Encoding::for_bom(&sample) {
        return Ok((stated, None));
    }
    let encoding = guess(&sample);
    if encoding == UTF_8 {
        return Ok((encoding, None));
    }
    refuse_other_reading(&sample, encoding)?;
    Ok((encoding, lines(&sample).next().map(|line| read_as(line, encoding))))
}

fn guess(sample: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample[..sample.len().min(SAMPLE_BYTES)], sample.len() <= SAMPLE_BYTES);
    detector.guess(None, Utf8Detection::Allow)
}

/// The first lines that are not ASCII.
fn sample(input: &InputFile) -> Result<Vec<u8>> {
    let mut reader = input.reader()?;
    let mut block = Vec::new();
    let mut sample = Vec::new();
    let mut ended = false;
    while sample.len() <= SAMPLE_BYTES && !ended {
        ended = !input.read_more(&mut reader, &mut block)?;
        let whole = memrchr2(b'\n', b'\r', &block).filter(|_| !ended).map_or(block.len(), |end| end + 1);
        if !block[..whole].is_ascii() {
            sample.extend(lines(&block[..whole]).filter(|line| !line.is_ascii()).flatten());
        }
        block.drain(..whole);
    }
    Ok(sample)
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r'))
}

fn read_as(line: &[u8], encoding: &'static Encoding) -> String {
    for_display(encoding.decode_without_bom_handling(line).0.trim_end().as_bytes())
}

/// Refuses a file that reads as plausibly in another encoding as in the detector's.
fn refuse_other_reading(sample: &[u8], found: &'static Encoding) -> Result<()> {
    let characters = |encoding: &'static Encoding| -> HashSet<_> {
        encoding.decode_without_bom_handling(sample).0.chars().filter(|c| !c.is_ascii()).collect()
    };
    let is_utf8 = |line: &&[u8]| str::from_utf8(line).is_ok();
    // As where files were joined, or a byte of UTF-8 is damaged.
    let is_partly_utf8 = lines(sample).filter(is_utf8).count() * 4 >= lines(sample).count();
    let western = characters(WINDOWS_1252);
    let rival = match characters(found).difference(&western).count() {
        _ if is_partly_utf8 => UTF_8,
        0 if RARE_IN_WESTERN.iter().any(|c| western.contains(c)) => guess(&[CENTRAL_WORD, sample].concat()),
        1..MIN_DISTINCT_CHARACTERS => WINDOWS_1252,
        _ => return Ok(()),
    };
    let differs = |line: &&[u8]| read_as(line, found) != read_as(line, rival);
    let Some(line) = lines(sample).find(differs) else { return Ok(()) };
    let [first, second] =
        [rival, found].map(|encoding| format!("\"{}\" in {}", read_as(line, encoding), encoding.name()));
    let error =
        err!(CHARACTER_NOT_IN_REPERTOIRE, "the encoding is not known: a line could be {first} or {second}");
    Err(error.hint(format!("Name it, as in ENCODING '{}' or ENCODING '{}'.", rival.name(), found.name())))
}
