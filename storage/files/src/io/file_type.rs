//! Tells a file's type and compression from its first bytes.

use encoding_rs::Encoding;
use seine_types::{Result, err};

pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

fn extension(start: &[u8]) -> &'static str {
    infer::get(start).map_or("", |ty| ty.extension())
}

/// Refuses the compressions, archives and workbooks that no format reads.
pub(crate) fn compression(start: &[u8]) -> Result<Compression> {
    const UNPACK: &str = "Unpack it first. Only gzip and zstd are read directly.";
    let (what, hint) = match extension(start) {
        "gz" => return Ok(Compression::Gzip),
        "zst" => return Ok(Compression::Zstd),
        "bz2" => ("compressed with bzip2", UNPACK),
        "xz" => ("compressed with xz", UNPACK),
        "lz4" => ("compressed with LZ4", UNPACK),
        "lz" => ("compressed with lzip", UNPACK),
        "Z" => ("compressed with compress", UNPACK),
        "7z" | "rar" => ("an archive", UNPACK),
        "zip" => ("a zip archive or a workbook", "Unpack the archive, or save the sheet as CSV."),
        // Excel's old format is a container that installers use too.
        "xlsx" | "xls" | "ods" | "msi" => ("a workbook", "Save the sheet as CSV."),
        "docx" | "pptx" | "odt" | "odp" => ("a document, not a table", "Save its table as CSV."),
        _ => return Ok(Compression::None),
    };
    Err(err!(BAD_COPY_FILE_FORMAT, "the file is {what}").hint(hint))
}

/// Refuses the types whose start could pass for lines of text.
pub(crate) fn reject_documents(start: &[u8]) -> Result<()> {
    let what = match extension(start) {
        "html" => "HTML",
        "xml" => "XML",
        "pdf" => "a PDF document",
        "rtf" => "an RTF document",
        "gz" | "zst" => "compressed twice",
        "tar" => "a tar archive",
        "sqlite" => "an SQLite database",
        _ => return Ok(()),
    };
    let error = err!(BAD_COPY_FILE_FORMAT, "the file is {what}, not delimited text");
    Err(error.hint("Save its table as CSV. If it is delimited text after all, name its DELIMITER."))
}

/// Refuses zero bytes that no byte-order mark explains. Every line end in UTF-16 has one.
pub(crate) fn reject_zero_bytes(start: &[u8]) -> Result<()> {
    if !start.contains(&0) || Encoding::for_bom(start).is_some() {
        return Ok(());
    }
    let error = err!(
        CHARACTER_NOT_IN_REPERTOIRE,
        "the file has zero bytes, so it is UTF-16 without a byte-order mark, or binary, or padded"
    );
    Err(error.hint(
        "Name its encoding, as in ENCODING 'UTF-16LE' or ENCODING 'UTF-16BE'. \
        With ENCODING 'UTF8', zero bytes around a field are padding.",
    ))
}
