//! A session whose client is the calling thread, so that a fuzzer sees the code that an input reaches.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use seine::copy::{self, Channel};
use seine_engine::session::{Client, CopyIn, CopyOut, Login, ResultField, Session};
use seine_engine::{EngineOptions, HistoryOptions, StatementContext};
use seine_files::object_store::{S3, S3Settings};
use seine_tables::{Store, StoreOptions};
use seine_types::{Result, Type};

const MEMORY_BYTES: u64 = 1 << 30;

pub struct Sandbox {
    session: Session,
    store: Arc<Store>,
    s3: Arc<S3>,
}

/// What passed between a statement and its client.
pub struct Exchange {
    s3: Arc<S3>,
    input: Option<Bytes>,
    /// What COPY TO STDOUT sent.
    pub output: Vec<u8>,
    /// A query's column types, and what their values were to be written under.
    pub result: Option<(Vec<Type>, StatementContext)>,
}

impl Sandbox {
    pub fn open(folder: &Path) -> Result<Self> {
        let store = Store::open(folder, &StoreOptions { cache_bytes: MEMORY_BYTES })?;
        let scratch = folder.join("scratch");
        std::fs::create_dir(&scratch).unwrap();
        let options = EngineOptions {
            threads: 1,
            memory_limit_bytes: MEMORY_BYTES,
            scratch_dirs: vec![scratch],
            max_connections: 1,
            offers_tls: false,
            history: HistoryOptions::default(),
            clock_file: None,
            verifier_of: str::to_owned,
        };
        let engine = seine_engine::start(store.clone(), options)?;
        let user = engine.first_role()?.name.clone();
        let address = ([127, 0, 0, 1], 0).into();
        let login =
            Login { database: user.clone(), user, settings: Vec::new(), client: address, server: address };
        Ok(Self { session: Session::open(&engine, &login)?, store, s3: S3::new(&S3Settings::default()) })
    }

    /// `input` is for COPY FROM STDIN.
    pub fn run(&mut self, sql: &str, input: &[u8]) -> Result<Exchange> {
        let mut exchange = Exchange {
            s3: self.s3.clone(),
            input: Some(Bytes::copy_from_slice(input)),
            output: Vec::new(),
            result: None,
        };
        let outcome = self.session.query(sql, &mut exchange).inspect_err(|_| self.session.fail());
        self.session.backend().take_notices();
        outcome.map(|_| exchange)
    }

    pub fn close(self) -> Result<()> {
        drop(self.session);
        self.store.close()
    }
}

impl Client for Exchange {
    fn describe(&mut self, _: &[ResultField]) {}

    fn rows(&mut self, _: &RecordBatch, fields: &[ResultField], context: &StatementContext) -> Result<()> {
        self.result = Some((fields.iter().map(|field| field.ty.clone()).collect(), context.clone()));
        Ok(())
    }

    fn complete(&mut self, _: &str) {}

    fn copy_in(&mut self, copy: &mut CopyIn) -> Result<()> {
        copy::read(copy, &self.s3.clone(), self)
    }

    fn copy_out(&mut self, copy: CopyOut) -> Result<u64> {
        copy::write(copy, &self.s3.clone(), self)
    }
}

impl Channel for Exchange {
    fn begin_receiving(&mut self, _: bool, _: usize) -> Result<()> {
        Ok(())
    }

    fn receive(&mut self) -> Result<Option<Bytes>> {
        Ok(self.input.take())
    }

    fn begin_sending(&mut self, _: bool, _: usize) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, bytes: &[u8], _: &[usize]) -> Result<()> {
        self.output.extend_from_slice(bytes);
        Ok(())
    }
}
