//! An option as a statement gives it: a name and a value that are not checked yet.

use seine_types::{Result, bail};

#[derive(Clone, Debug)]
pub struct FileOption {
    /// In lower case.
    pub name: String,
    /// Where the name starts in the statement, for errors.
    pub position: usize,
    pub value: FileOptionValue,
}

#[derive(Clone, Debug)]
pub enum FileOptionValue {
    Absent,
    Text(String),
    AllColumns,
    Columns(Vec<String>),
}

impl FileOption {
    pub(super) fn text(&self) -> Result<&str> {
        let FileOptionValue::Text(text) = &self.value else {
            bail!(SYNTAX_ERROR, "{} requires a parameter", self.name);
        };
        Ok(text)
    }

    /// An option without a value is true.
    pub(super) fn boolean(&self) -> Result<bool> {
        if matches!(self.value, FileOptionValue::Absent) {
            return Ok(true);
        }
        match self.text().unwrap_or_default().to_ascii_lowercase().as_str() {
            "true" | "on" | "1" => Ok(true),
            "false" | "off" | "0" => Ok(false),
            _ => bail!(SYNTAX_ERROR, "{} requires a Boolean value", self.name),
        }
    }
}
