//! The command `seine check`: finds damage in a data folder or a backup, and salvages what is left.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use seine_files::object_store::{DataFolder, S3};
use seine_tables::Store;
use seine_types::{Result, bail, err};

use crate::backup;
use crate::config::Config;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The data folder, or a backup's folder or s3:// URL
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Copy all that can be read into this new data folder, and list what could not
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
    /// A TOML file of settings, for the keys of an object store
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(crate) fn run(Arguments { data, salvage: target, config }: Arguments) -> Result<()> {
    let s3 = S3::new(&Config::load(config.as_deref(), &[])?.s3());
    match target {
        Some(target) => salvage(&data, &target, &s3),
        None => check(&data, &s3),
    }
}

fn check(folder: &Path, s3: &Arc<S3>) -> Result<()> {
    let is_backup = backup::is_backup(folder);
    let mut damage = if is_backup { backup::open(folder, s3)?.check()? } else { Vec::new() };
    // A backup's folder that has been served is both.
    if !is_backup || Store::lies_in(folder) {
        damage.extend(Store::check_on(DataFolder::for_reading(folder, s3)?)?);
    }
    damage.iter().for_each(|error| println!("{error}"));
    if !damage.is_empty() {
        bail!(DATA_CORRUPTED, "{} did not pass the check", folder.display());
    }
    println!("{} is intact", folder.display());
    Ok(())
}

fn salvage(folder: &Path, target: &Path, s3: &Arc<S3>) -> Result<()> {
    if backup::is_backup(folder) && !Store::lies_in(folder) {
        return Err(err!(WRONG_OBJECT_TYPE, "{} is a backup, not a data folder", folder.display())
            .hint("Run seine restore, and salvage the folder that it makes."));
    }
    let report = Store::salvage_to_folder(DataFolder::for_reading(folder, s3)?, target)?;
    report.repaired.iter().for_each(|finding| println!("repaired: {finding}"));
    report.lost.iter().for_each(|finding| println!("lost: {finding}"));
    if !report.lost.is_empty() {
        bail!(
            DATA_CORRUPTED,
            "{} has all that could be read, but not what is listed as lost",
            target.display()
        );
    }
    println!("{} has everything: nothing was lost", target.display());
    Ok(())
}
