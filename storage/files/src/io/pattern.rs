//! A path or a URL with wildcards: a fixed folder, and what the rest of a path in it must match.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::MatchOptions;
use seine_types::{Cancel, Error, Result, bail, err};

use crate::object_store::{self, ObjectMeta, S3, S3Object};

pub(super) const WILDCARDS: [char; 3] = ['*', '?', '['];
/// As in a shell, so that the hidden files in which uploads are staged are left alone.
const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
/// How deep `**` reaches.
const MAX_DEPTH: usize = 32;

#[derive(Debug)]
pub struct Pattern {
    /// Ends with a slash.
    pub folder: String,
    rest: glob::Pattern,
    /// What the folders on the way must match, up to any `**`.
    subfolders: Vec<glob::Pattern>,
    pub is_recursive: bool,
}

impl Pattern {
    /// A text that ends with a slash stands for every file in that folder.
    pub fn new(text: &str) -> Result<Self> {
        let fixed = &text[..text.find(WILDCARDS).unwrap_or(text.len())];
        let (folder, rest) = text.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
        let rest = if rest.is_empty() || rest.ends_with('/') { format!("{rest}*") } else { rest.to_owned() };
        let parse = |part: &str| {
            glob::Pattern::new(part).map_err(|cause| {
                err!(INVALID_PARAMETER_VALUE, "invalid file pattern \"{text}\": {}", cause.msg)
            })
        };
        let parts: Vec<_> = rest.split('/').collect();
        let subfolders = parts[..parts.len() - 1].iter().copied().take_while(|part| *part != "**").map(parse);
        Ok(Self {
            folder: folder.to_owned(),
            rest: parse(&rest)?,
            subfolders: subfolders.collect::<Result<_>>()?,
            is_recursive: parts.contains(&"**"),
        })
    }

    pub fn matches(&self, path: &str) -> bool {
        path.strip_prefix(&self.folder).is_some_and(|rest| self.rest.matches_with(rest, OPTIONS))
    }

    /// Whether a match may lie in a folder of this name, `depth` folders below those in the fixed one.
    pub fn enters(&self, name: &str, depth: usize) -> bool {
        match self.subfolders.get(depth) {
            Some(subfolder) => subfolder.matches_with(name, OPTIONS),
            None => self.is_recursive && depth < MAX_DEPTH && !name.starts_with('.'),
        }
    }

    pub fn has_subfolders(&self) -> bool {
        self.is_recursive || !self.subfolders.is_empty()
    }

    /// The matching objects and their URLs. `prefix` is the fixed folder.
    pub fn objects(&self, prefix: &S3Object, cancel: &Cancel) -> Result<Vec<(String, ObjectMeta)>> {
        let objects = prefix.list(self.has_subfolders(), cancel)?.into_iter();
        let named = objects.map(|object| (prefix.url_of(&object.key), object));
        Ok(named.filter(|(url, _)| self.matches(url)).collect())
    }
}

/// The file of that name, or else those that it matches as a pattern, in the order of their names.
pub fn expand(pattern: &str, s3: &Arc<S3>, cancel: &Cancel) -> Result<Vec<PathBuf>> {
    let is_url = object_store::is_url(pattern);
    if !pattern.contains(WILDCARDS)
        || if is_url { s3.object(pattern)?.head(cancel)?.is_some() } else { Path::new(pattern).exists() }
    {
        return Ok(vec![pattern.into()]);
    }
    let paths = if is_url { matching_objects(pattern, s3, cancel)? } else { matching_files(pattern)? };
    if paths.is_empty() {
        bail!(UNDEFINED_FILE, "no file matches \"{pattern}\"");
    }
    Ok(paths)
}

fn matching_objects(pattern: &str, s3: &Arc<S3>, cancel: &Cancel) -> Result<Vec<PathBuf>> {
    let pattern = Pattern::new(pattern)?;
    let objects = pattern.objects(&s3.object(&pattern.folder)?, cancel)?;
    let mut urls: Vec<_> = objects.into_iter().map(|(url, _)| PathBuf::from(url)).collect();
    urls.sort();
    Ok(urls)
}

fn matching_files(pattern: &str) -> Result<Vec<PathBuf>> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(pattern, options).map_err(|cause| {
        err!(INVALID_PARAMETER_VALUE, "invalid file pattern \"{pattern}\": {}", cause.msg)
    })?;
    let mut paths = paths
        .map(|path| {
            path.map_err(|cause| {
                Error::io(format_args!("list \"{}\"", cause.path().display()), cause.error())
            })
        })
        .collect::<Result<Vec<_>>>()?;
    paths.retain(|path| !path.is_dir());
    Ok(paths)
}
