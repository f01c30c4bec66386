//! COPY FROM. An input's first byte picks the options, and the rest is the data.

use tempfile::TempDir;

use super::{Sandbox, Target, refused, sandbox};

/// The options to read with, and those that write such data.
const FORMATS: &[(&str, &str)] = &[
    ("FORMAT text", "FORMAT text"),
    ("DELIMITER '|', NULL '', HEADER", "DELIMITER '|', NULL '', HEADER"),
    ("FORMAT csv", "FORMAT csv"),
    ("FORMAT csv, HEADER match, QUOTE '~', ESCAPE '\\'", "FORMAT csv, HEADER, QUOTE '~', ESCAPE '\\'"),
    ("FORMAT csv, ENCODING 'latin1', ON_ERROR ignore", "FORMAT csv, ENCODING 'latin1'"),
    ("FORMAT binary", "FORMAT binary"),
    ("FORMAT auto", "FORMAT csv, HEADER"),
    ("FORMAT auto", "FORMAT csv, DELIMITER ';', FORCE_QUOTE *, HEADER"),
];

const SETUP: &str = r#"
    CREATE TABLE t (id int, note text, price numeric, day date, tags text[]);
    CREATE TABLE sample (LIKE t);
    INSERT INTO sample VALUES (1, E'a "b", ''c''\n\\.\t;é', -1.50, '2024-02-29', '{x,"y z",NULL}'),
        (2, NULL, NULL, NULL, NULL), (3, '\N', 1e20, '1999-12-31', '{}')"#;

pub struct Copy {
    sandbox: Sandbox,
    _folder: TempDir,
}

impl Default for Copy {
    fn default() -> Self {
        let (sandbox, _folder) = sandbox(SETUP);
        Self { sandbox, _folder }
    }
}

impl Copy {
    /// The rows that the data loads, written with other options.
    fn convert(&mut self, data: &[u8], from: &str, to: &str) -> seine_types::Result<Vec<u8>> {
        let outcome =
            self.sandbox.run(&format!("BEGIN; COPY t FROM STDIN ({from}); COPY t TO STDOUT ({to})"), data);
        self.sandbox.run("ROLLBACK", &[]).unwrap();
        Ok(outcome?.output)
    }
}

impl Target for Copy {
    fn samples(&mut self) -> Vec<Vec<u8>> {
        let sample = |(pick, (_, written)): (u8, &(&str, &str))| {
            let data = self.sandbox.run(&format!("COPY sample TO STDOUT ({written})"), &[]).unwrap().output;
            [vec![pick], data].concat()
        };
        (0..).zip(FORMATS).map(sample).collect()
    }

    fn check(&mut self, input: &[u8]) -> bool {
        let [pick, data @ ..] = input else { return false };
        let (options, _) = FORMATS[usize::from(*pick) % FORMATS.len()];
        let rows = match self.convert(data, options, "FORMAT binary") {
            Ok(rows) => rows,
            Err(error) => return refused(&error),
        };
        let other = ["FORMAT text", "FORMAT csv"][data.len() % 2];
        let written = self.convert(&rows, "FORMAT binary", other).unwrap();
        assert_eq!(self.convert(&written, other, "FORMAT binary").unwrap(), rows, "through {other}");
        true
    }
}
