//! The framing of COPY's binary format: a header, records of length-prefixed fields, and a trailer.

use seine_types::{Error, Result, bail, err};

const SIGNATURE: &[u8] = b"PGCOPY\n\xFF\r\n\0";
/// A reader must refuse flags in the upper half that it does not know.
const CRITICAL_FLAGS: u32 = 0xFFFF_0000;
pub(super) const TRAILER: [u8; 2] = (-1_i16).to_be_bytes();

pub(super) fn header() -> Vec<u8> {
    [SIGNATURE, &[0; 8]].concat()
}

pub(super) struct Reader<'a>(pub(super) &'a [u8]);

fn cut_short() -> Error {
    err!(BAD_COPY_FILE_FORMAT, "unexpected EOF in COPY data")
}

impl<'a> Reader<'a> {
    fn take<const BYTES: usize>(&mut self) -> Result<[u8; BYTES]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*taken)
    }

    pub(super) fn header(&mut self) -> Result<()> {
        let unknown = || err!(BAD_COPY_FILE_FORMAT, "COPY file signature not recognized");
        self.0 = self.0.strip_prefix(SIGNATURE).ok_or_else(unknown)?;
        if u32::from_be_bytes(self.take()?) & CRITICAL_FLAGS != 0 {
            bail!(BAD_COPY_FILE_FORMAT, "unrecognized critical flags in COPY file header");
        }
        let extension = u32::from_be_bytes(self.take()?);
        self.0.split_off(..extension as usize).map(drop).ok_or_else(cut_short)
    }

    /// The number of fields in the next record; `None` for the trailer.
    pub(super) fn field_count(&mut self) -> Result<Option<i16>> {
        let bytes = self.take()?;
        Ok((bytes != TRAILER).then(|| i16::from_be_bytes(bytes)))
    }

    /// `None` for NULL.
    pub(super) fn field(&mut self) -> Result<Option<&'a [u8]>> {
        match i32::from_be_bytes(self.take()?) {
            -1 => Ok(None),
            ..-1 => bail!(BAD_COPY_FILE_FORMAT, "invalid field size"),
            length => self.0.split_off(..length as usize).map(Some).ok_or_else(cut_short),
        }
    }
}

/// The length of the complete records at the start of `data`. If the data is malformed rather than
/// incomplete, all of it is counted, so that the parser reports the error with its line.
pub(super) fn complete_records_length(data: &[u8], has_header: bool) -> usize {
    let mut reader = Reader(data);
    let mut whole = 0;
    let mut walk = || -> Result<()> {
        if has_header {
            reader.header()?;
        }
        while let Some(fields) = reader.field_count()? {
            (0..fields).try_for_each(|_| reader.field().map(drop))?;
            whole = data.len() - reader.0.len();
        }
        Ok(())
    };
    match walk() {
        Err(error) if error.fields().message == cut_short().fields().message => whole,
        _ => data.len(),
    }
}
