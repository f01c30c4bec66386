//! Hive partitioning: folders named `column=value`.

use std::path::Path;

/// A folder such as `shop=7/`, which gives a column one value in all its files.
#[derive(Clone)]
pub(crate) struct PartitionValue {
    pub(crate) name: String,
    pub(crate) text: String,
}

/// The values that the folders of a path or a URL give, innermost first.
pub(crate) fn partition_values(path: &str) -> Vec<PartitionValue> {
    let folders = Path::new(path).parent().into_iter().flatten().rev().filter_map(|folder| folder.to_str());
    let decode = |folder: &str| {
        // Only `%` escapes here, unlike in a query string.
        let escaped = folder.replace('+', "%2B").replace('&', "%26");
        let (name, text) = url::form_urlencoded::parse(escaped.as_bytes()).into_owned().next()?;
        Some(PartitionValue { name, text })
    };
    folders.filter(|folder| folder.contains('=')).filter_map(decode).collect()
}
