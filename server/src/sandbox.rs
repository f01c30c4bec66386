//! A session whose client is the calling thread. Property tests and fuzz targets feed the decoders
//! through it, since a fuzzer must see the code that an input reaches.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use seine_engine::StatementContext;
use seine_engine::session::{Client, CopyIn, CopyOut, Field, Login, Session};
use seine_types::{Result, Type};

use crate::config::Config;
use crate::copy::{self, Channel};
use crate::objects::S3;
use crate::serve::Server;

pub struct Sandbox {
    session: Session,
    server: Server,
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
        let config =
            Config { data: folder.into(), listen: "127.0.0.1:0".into(), threads: 1, ..Config::default() };
        let server = Server::start(&config)?;
        let (user, address) = (server.engine.first_role()?.name.clone(), server.address);
        let login =
            Login { database: user.clone(), user, settings: Vec::new(), client: address, server: address };
        Ok(Self { session: Session::open(&server.engine, &login)?, server })
    }

    /// `input` is for COPY FROM STDIN.
    pub fn run(&mut self, sql: &str, input: &[u8]) -> Result<Exchange> {
        let mut exchange = Exchange {
            s3: self.server.s3.clone(),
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
        self.server.stop()
    }
}

impl Client for Exchange {
    fn describe(&mut self, _: &[Field]) {}

    fn rows(&mut self, _: &RecordBatch, fields: &[Field], context: &StatementContext) -> Result<()> {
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
