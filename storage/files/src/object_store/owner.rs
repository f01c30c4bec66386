//! Which server owns a data folder's objects: a lease, with fencing tokens.
//!
//! Nothing inside a folder can tell it from a copy, so the proof is kept in the store. The object `owner`
//! holds a token: a random name for one run of a server, and how often that run has renewed the lease. The
//! folder's file `owner` holds the same token. A *renewal* advances both:
//!
//! ```text
//! read the record ──▶ sync the next token in the folder ──▶ replace the record, if it is still the one read
//! ```
//!
//! The folder goes first, so a crash never leaves it behind the store. A copy falls behind at the original's
//! next renewal, and is refused from then on. The owner renews at its start and its stop, several times in
//! each lease, with each upload, and before it removes an object.
//!
//! A folder whose token is current starts at once if the record's server has stopped, or is known to be dead.
//! Otherwise it waits for one lease, and is refused if the record changes meanwhile. A server that has not
//! renewed for a lease writes nothing until it has, so no two servers ever write at the same time.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io};

use hyper::Method;
use parking_lot::Mutex;
use seine_tables::Store;
use seine_tables::fs::FILE_MODE;
use seine_types::{Cancel, Error, Result, SqlState, err};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::request::{Condition, Request, found};
use super::store_file::{copy_error, is_folder_of};
use super::{RUNTIME, S3Object, wait_for};

/// The name of the object, and of the file.
const OWNER: &str = "owner";
/// The file is one sector, rewritten in place, so a crash cannot tear it and a full disk does not stop it.
const FILE_BYTES: usize = 512;
const MAX_TOKENS: usize = 4;
/// A lease lasts `s3_timeout_seconds`, within these bounds.
const MIN_LEASE: Duration = Duration::from_secs(4);
const MAX_LEASE: Duration = Duration::from_secs(20);
const RENEWALS_PER_LEASE: u32 = 4;
const MIN_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a record is read again after a write to it met another version.
const MAX_CONFLICTS: u32 = 5;
/// How long a write waits for a lapsed lease to be renewed, and how long after that others fail at once.
const LAPSED_WAIT: Duration = Duration::from_secs(3);
const LAPSED_PAUSE: Duration = Duration::from_millis(100);
const RELEASE_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Token {
    run: String,
    renewals: u64,
}

/// The object `owner`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct LeaseRecord {
    token: Token,
    lease_seconds: u64,
    /// The data folder's path.
    folder: String,
    /// Names the folder's lock within one boot of one machine. Whoever holds that lock knows that the
    /// record's server is dead.
    lock: Option<String>,
    stopped: bool,
}

/// A record as it was read.
struct Version {
    record: LeaseRecord,
    e_tag: String,
}

/// What a renewal changes.
struct Claim {
    record: LeaseRecord,
    file: File,
    /// The folder's other tokens. The store may hold any of them until this run's first write arrives.
    earlier: Vec<Token>,
}

pub(super) struct Ownership {
    prefix: S3Object,
    lease: Duration,
    /// Locked for the whole of a renewal.
    claim: tokio::sync::Mutex<Claim>,
    /// When the last successful renewal began.
    renewed_at: Mutex<Instant>,
    /// When a write last gave up waiting for a renewal.
    gave_up_at: Mutex<Option<Instant>>,
    /// Why this server is no longer the owner.
    ended: OnceLock<Error>,
    store: OnceLock<Weak<Store>>,
}

impl Ownership {
    /// Makes a locked data folder the owner of `prefix`, or refuses it as a copy.
    pub(super) fn acquire(prefix: &S3Object, folder: &Path) -> Result<Arc<Self>> {
        let failed = |cause| Error::io(format_args!("open file \"{OWNER}\""), &cause);
        let folder = folder.canonicalize().map_err(failed)?;
        let (file, earlier) = open_token_file(&folder).map_err(failed)?;
        let lease = prefix.s3.settings.timeout().clamp(MIN_LEASE, MAX_LEASE);
        let record = LeaseRecord {
            token: Token { run: format!("{:032x}", rand::random::<u128>()), renewals: 0 },
            lease_seconds: lease.as_secs(),
            folder: folder.display().to_string(),
            lock: lock_name(&folder),
            stopped: false,
        };
        let ownership = Arc::new(Self {
            prefix: prefix.clone(),
            lease,
            claim: tokio::sync::Mutex::new(Claim { record, file, earlier }),
            renewed_at: Mutex::new(Instant::now()),
            gave_up_at: Mutex::default(),
            ended: OnceLock::new(),
            store: OnceLock::new(),
        });
        let taker = ownership.clone();
        wait_for(async move { taker.take_over(folder).await }, &Cancel::default())?;
        RUNTIME.as_ref().map_err(Error::clone)?.spawn(keep_renewing(Arc::downgrade(&ownership), lease));
        Ok(ownership)
    }

    /// Has the loss of ownership stop all writing to this store, which fails the health check too.
    pub(super) fn guard(&self, store: &Arc<Store>) {
        self.store.get_or_init(|| Arc::downgrade(store));
    }

    async fn take_over(&self, folder: PathBuf) -> Result<()> {
        let mut claim = self.claim.lock().await;
        for _ in 0..MAX_CONFLICTS {
            let version = self.read().await?;
            if let Some(Version { record, .. }) = &version
                && record.token.run != claim.record.token.run
            {
                self.require_succession(record, &claim, &folder).await?;
                // The token that matched must survive a crash. Of the others, the latest may still arrive.
                claim.earlier.sort_by_key(|token| token.run == record.token.run);
            }
            if self.replace(&mut claim, version).await? {
                return Ok(());
            }
        }
        Err(self.contended())
    }

    /// Refuses a folder that may not follow the record's server as the owner.
    async fn require_succession(&self, record: &LeaseRecord, claim: &Claim, folder: &Path) -> Result<()> {
        let prefix = &self.prefix;
        let copy = |detail: String| copy_error(folder, &prefix.to_string()).detail(detail);
        let is_current =
            |token: &Token| token.run == record.token.run && token.renewals >= record.token.renewals;
        if !claim.earlier.iter().any(is_current) {
            let detail =
                format!("The folder \"{}\" has used those objects since the copy was made.", record.folder);
            return Err(copy(detail).hint(format!(
                "Serve the latest folder, and use BACKUP to make copies. If that folder is lost for good, \
                 delete the object \"{}\" and start again.",
                prefix.join(OWNER)
            )));
        }
        let original = Path::new(&record.folder);
        if is_folder_of(original, prefix) && inode(original) != inode(folder) {
            return Err(copy(format!("The original is still at \"{}\".", record.folder))
                .hint("Use BACKUP to make copies. To move the folder, remove or rename the original."));
        }
        if record.stopped || (record.lock.is_some() && record.lock == claim.record.lock) {
            return Ok(());
        }
        let lease = Duration::from_secs(record.lease_seconds);
        tracing::info!("waiting {lease:?} to be sure that no other server is using \"{prefix}\"");
        for _ in 0..RENEWALS_PER_LEASE {
            sleep(lease / RENEWALS_PER_LEASE).await;
            if self.read().await?.is_none_or(|version| version.record != *record) {
                return Err(copy(format!("A server is running on the folder \"{}\".", record.folder))
                    .hint("Use BACKUP to make copies."));
            }
        }
        Ok(())
    }

    /// Returns once the lease holds, and has been renewed since `moment`. Concurrent callers share a renewal.
    pub(super) async fn renew_since(&self, moment: Instant) -> Result<()> {
        let renew = async {
            let mut claim = self.claim.lock().await;
            self.ended.get().cloned().map_or(Ok(()), Err)?;
            let renewed_at = *self.renewed_at.lock();
            if renewed_at >= moment && renewed_at.elapsed() < self.lease {
                return Ok(());
            }
            self.renew(&mut claim).await
        };
        let limit = self.prefix.s3.settings.timeout().max(self.lease);
        timeout(limit, renew).await.unwrap_or_else(|_| Err(self.unconfirmed()))
    }

    async fn renew(&self, claim: &mut Claim) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            let version = self.read().await?;
            if version.as_ref().is_none_or(|version| version.record.token.run != claim.record.token.run) {
                return Err(self.lose(version));
            }
            if self.replace(claim, version).await? {
                return Ok(());
            }
        }
        Err(self.contended())
    }

    /// Fails unless no other server can have taken over. While the lease holds, it sends nothing.
    pub(super) fn require_lease(self: &Arc<Self>) -> Result<()> {
        self.ended.get().cloned().map_or(Ok(()), Err)?;
        let renewed_at = *self.renewed_at.lock();
        if renewed_at.elapsed() < self.lease {
            return Ok(());
        }
        if self.gave_up_at.lock().is_some_and(|moment| moment.elapsed() < LAPSED_PAUSE) {
            return Err(self.unconfirmed());
        }
        let this = self.clone();
        let renew = async move {
            timeout(LAPSED_WAIT, this.renew_since(renewed_at))
                .await
                .unwrap_or_else(|_| Err(this.unconfirmed()))
        };
        wait_for(renew, &Cancel::default()).inspect_err(|_| *self.gave_up_at.lock() = Some(Instant::now()))
    }

    /// Records that the server has stopped, so that the next start need not wait. No write may follow.
    pub(super) fn release(self: &Arc<Self>) {
        if self.ended.set(err!(ADMIN_SHUTDOWN, "the server is shutting down")).is_err() {
            return;
        }
        let this = self.clone();
        let release = async move {
            let renew = async {
                let mut claim = this.claim.lock().await;
                claim.record.stopped = true;
                this.renew(&mut claim).await
            };
            timeout(RELEASE_WAIT, renew).await.unwrap_or_else(|_| Err(this.unconfirmed()))
        };
        if let Err(error) = wait_for(release, &Cancel::default()) {
            tracing::warn!("{error}; the next start may wait for the lease to end");
        }
    }

    /// Short timeouts leave time to retry a stalled request within the lease.
    fn request(&self, action: &'static str, method: Method) -> Request {
        let limit = MIN_REQUEST_TIMEOUT.max(self.lease / RENEWALS_PER_LEASE);
        Request::new(&self.prefix.join(OWNER), action, method).timeout(limit)
    }

    async fn read(&self) -> Result<Option<Version>> {
        let request = self.request("read", Method::GET);
        let response = match found(request.send().await) {
            Ok(Some(response)) => response,
            Ok(None) => return Ok(None),
            // S3 answers 403 for a missing object to a role that may list only some prefixes.
            Err(error) if error.state() == SqlState::INSUFFICIENT_PRIVILEGE => {
                let objects = self.prefix.list_pages(false, usize::MAX).await?;
                let exists = objects.iter().any(|object| object.name() == OWNER);
                return if exists { Err(error) } else { Ok(None) };
            }
            Err(error) => return Err(error),
        };
        let e_tag = response.header("etag").ok_or_else(|| request.malformed())?.to_owned();
        let record = serde_json::from_slice(&response.body).map_err(|_| {
            err!(DATA_CORRUPTED, "object \"{}\" is damaged", self.prefix.join(OWNER))
                .hint("Make sure that no server is using these objects, delete that one and start again.")
        })?;
        Ok(Some(Version { record, e_tag }))
    }

    /// Advances the token, in the folder and then in the store. False if the record is no longer `version`,
    /// which an earlier attempt of this very write can cause too.
    async fn replace(&self, claim: &mut Claim, version: Option<Version>) -> Result<bool> {
        let began = Instant::now();
        claim.record.token.renewals += 1;
        tokio::task::block_in_place(|| claim.sync_tokens())
            .map_err(|cause| Error::io(format_args!("write file \"{OWNER}\""), &cause))?;
        let body = serde_json::to_vec(&claim.record).map_err(|cause| err!(INTERNAL_ERROR, "{cause}"))?;
        let write =
            |condition| self.request("write", Method::PUT).condition(Some(condition)).body(body.clone());
        let e_tag = version.map(|version| version.e_tag);
        let is_written = match write(e_tag.clone().map_or(Condition::Absent, Condition::HasETag)).send().await
        {
            Ok(_) => true,
            Err(error) if error.state() != SqlState::SERIALIZATION_FAILURE => return Err(error),
            // Ceph matches an ETag only without its quotes. The write is as conditional in that form.
            Err(_) => match e_tag {
                Some(e_tag) => write(Condition::HasETag(e_tag.replace('"', ""))).send().await.is_ok(),
                None => false,
            },
        };
        if is_written {
            claim.earlier.clear();
            *self.renewed_at.lock() = began;
        }
        Ok(is_written)
    }

    fn lose(&self, version: Option<Version>) -> Error {
        let cause = match version {
            Some(version) => format!("a server on the folder \"{}\" has taken over", version.record.folder),
            None => format!("the object \"{OWNER}\" has been removed"),
        };
        let error = err!(OBJECT_IN_USE, "this server no longer owns \"{}\": {cause}", self.prefix);
        if let Some(store) = self.store.get().and_then(Weak::upgrade) {
            store.stop_writing(error.to_string());
        }
        self.ended.get_or_init(|| error).clone()
    }

    fn unconfirmed(&self) -> Error {
        err!(IO_ERROR, "could not renew the lease on \"{}\": the object store does not answer", self.prefix)
    }

    fn contended(&self) -> Error {
        err!(
            IO_ERROR,
            "could not replace \"{}\": the store keeps reporting another version",
            self.prefix.join(OWNER)
        )
    }
}

async fn keep_renewing(ownership: Weak<Ownership>, lease: Duration) {
    let mut is_failing = false;
    loop {
        let round_began = Instant::now();
        sleep(lease / RENEWALS_PER_LEASE).await;
        let Some(ownership) = ownership.upgrade() else { return };
        let outcome = ownership.renew_since(round_began).await;
        match &outcome {
            _ if ownership.ended.get().is_some() => return,
            Err(error) if !is_failing => {
                tracing::warn!("{error}; once the lease lapses, commits fail until it is renewed")
            }
            Ok(()) if is_failing => tracing::info!("the lease on \"{}\" is renewed", ownership.prefix),
            _ => {}
        }
        is_failing = outcome.is_err();
    }
}

impl Claim {
    fn sync_tokens(&self) -> io::Result<()> {
        let earlier = &self.earlier[self.earlier.len().saturating_sub(MAX_TOKENS - 1)..];
        let tokens: Vec<_> = earlier.iter().chain([&self.record.token]).collect();
        let mut bytes = serde_json::to_vec(&tokens)?;
        bytes.resize(FILE_BYTES, b' ');
        self.file.write_all_at(&bytes, 0)?;
        self.file.sync_data()
    }
}

/// A file that is new or damaged has no tokens, and so proves nothing.
fn open_token_file(folder: &Path) -> io::Result<(File, Vec<Token>)> {
    let path = folder.join(OWNER);
    let file = File::options().write(true).create(true).truncate(false).mode(FILE_MODE).open(&path)?;
    File::open(folder)?.sync_all()?;
    Ok((file, serde_json::from_slice(&fs::read(path)?).unwrap_or_default()))
}

/// The device and the inode number.
fn inode(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn lock_name(folder: &Path) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let (device, number) = inode(folder)?;
    Some(format!("{} {device} {number}", boot.trim()))
}

impl fmt::Debug for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ownership").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
