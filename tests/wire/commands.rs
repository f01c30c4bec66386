//! The `seine` command: its settings, its first start and `seine check`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::harness::{Client, Seine, binary};

/// A server started by hand, with what it printed up to its address.
struct Started {
    child: Child,
    printed: Vec<String>,
    address: SocketAddr,
}

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// `seine serve` in a folder, with this `seine.toml` and no other setting.
fn serve(folder: &Path, toml: &str) -> Command {
    fs::write(folder.join("seine.toml"), toml).unwrap();
    let mut command = Command::new(binary());
    command.env_clear().current_dir(folder).args([
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--config",
        "seine.toml",
    ]);
    command
}

fn start(command: &mut Command) -> Started {
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut started = Started { child, printed: Vec::new(), address: ([127, 0, 0, 1], 0).into() };
    for line in BufReader::new(started.child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if let Some(address) = line.strip_prefix("Seine is listening on ") {
            started.address = address.parse().unwrap();
            return started;
        }
        started.printed.push(line);
    }
    panic!("the server did not start");
}

fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let toml = "data = 'file'\npassword = 'p'\nthreads = 3\nmax_connections = 7\nscratch_dirs = ['a', 'b']";
    let mut command = serve(folder.path(), toml);
    let server =
        start(command.envs([("SEINE_THREADS", "5"), ("SEINE_DATA", "environment")]).args(["--data", "flag"]));
    let mut client = Client::connect(server.address, "seine", "p", "seine").unwrap();
    assert_eq!(
        client.one("SELECT current_setting('seine.threads'), current_setting('max_connections')"),
        "5 | 7"
    );
    let made = ["flag", "environment", "file", "a", "b"].map(|name| folder.path().join(name).exists());
    assert_eq!(made, [true, false, false, true, true]);
}

#[test]
fn a_password_and_a_file_of_one_are_layered_as_one_setting() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret"), "in a file\n").unwrap();
    for (toml, variable, value, expected) in [
        ("password_file = 'secret'", "SEINE_PASSWORD", "given", "given"),
        ("password = 'hidden'", "SEINE_PASSWORD_FILE", "secret", "in a file"),
    ] {
        let server = start(serve(folder.path(), toml).env(variable, value));
        assert!(Client::connect(server.address, "seine", expected, "seine").is_ok(), "{toml}");
    }
}

#[test]
fn a_bad_setting_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (toml, expected) in [
        ("memory = '1GB'", "unknown setting \"memory\" (in seine.toml)"),
        ("memory_limit = 'lots'", "\"memory_limit\" must be a size such as 256MB"),
        ("threads = 0", "\"threads\" must be a number from 1"),
        ("[server]\nthreads = 1", "unknown section \"server\""),
        ("data = ['a']", "\"data\" must be a string"),
        ("password = ''", "\"password\" must not be empty"),
        ("listen = 'a/b'", "\"listen\" must be HOST:PORT (in seine.toml)"),
        ("require_tls = true", "TLS needs both"),
    ] {
        let complaint = complaint(&mut serve(folder.path(), toml));
        assert!(complaint.contains(expected), "{complaint}");
    }
    assert!(complaint(serve(folder.path(), "").env("SEINE_THREAD", "1")).contains("SEINE_THREAD)"));
}

#[test]
fn a_bad_setting_shows_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    for toml in [
        "password = hunter2",
        "password = 'hunter2",
        "s3_secret_access_key = 'hunter2' hunter2",
        "password = 'a'\npassword = 'hunter2'",
        "password_file = 'hunter2'",
        "threads = 'hunter2'",
        "node_timeout = 'hunter2'",
        "http = 'http://seine:hunter2@127.0.0.1:0'",
        "scheduler = 'seine:hunter2@127.0.0.1:1'",
        "s3_endpoint = 'http://key:hunter2@127.0.0.1:1'",
        "s3_endpoint = 'http://127.0.0.1:1/?token=hunter2'",
        "segment_store = 's3://key:hunter2@bucket/prefix'",
    ] {
        let complaint = complaint(&mut serve(folder.path(), toml));
        assert!(complaint.starts_with("seine: ") && !complaint.contains("hunter2"), "{complaint}");
    }
    assert!(complaint(&mut serve(folder.path(), "\npassword = hunter2")).contains("line 2"));
}

#[test]
fn the_variables_of_kubernetes_services_are_not_settings() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = serve(folder.path(), "");
    for service in ["SEINE", "SEINE_HTTP", "SEINE_SCHEDULER", "SEINE_S3", "SEINE_SERVICE"] {
        for (suffix, value) in [
            ("SERVICE_HOST", "127.0.0.1"),
            ("SERVICE_PORT", "5433"),
            ("SERVICE_PORT_PG_WIRE", "5433"),
            ("PORT", "tcp://127.0.0.1:5433"),
            ("PORT_5433_TCP", "tcp://127.0.0.1:5433"),
            ("PORT_5433_TCP_PROTO", "tcp"),
            ("PORT_5433_TCP_PORT", "5433"),
            ("PORT_53_UDP_ADDR", "::1"),
        ] {
            command.env(format!("{service}_{suffix}"), value);
        }
    }
    drop(start(&mut command));
    for (name, value) in [("SEINE_PORT", "5433"), ("SEINE_HTTP_PORT", "8080"), ("SEINE_HOST", "127.0.0.1")] {
        assert!(complaint(serve(folder.path(), "").env(name, value)).contains("unknown setting"));
    }
}

/// What a server logs at its start, in a namespace whose `/proc` and `/sys` have only these files.
fn log_with_system_files(files: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let script = r#"mount --bind sys /sys && mount --no-mtab --bind proc /proc && exec "$0" serve --listen 127.0.0.1:0"#;
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]).arg(binary());
    let log = folder.path().join("log");
    drop(start(command.current_dir(folder.path()).stderr(fs::File::create(&log).unwrap())));
    fs::read_to_string(log).unwrap()
}

#[test]
fn defaults_follow_the_limits_of_any_cgroup_above_the_server() {
    const LIMIT: &str = "1048576000\n";
    const VERSION_1_MOUNTS: &str = "1 0 0:1 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                                    2 0 0:2 /pod /sys/fs/cgroup/memory rw shared:1 - cgroup cgroup rw,memory\n";
    let version_2 = |limit_file| {
        vec![
            ("proc/self/cgroup", "0::/a.slice/b.slice/seine.service\n"),
            ("proc/self/mountinfo", "1 0 0:1 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"),
            ("sys/fs/cgroup/cgroup.controllers", "cpu memory\n"),
            ("sys/fs/cgroup/a.slice/cpu.max", "100000 100000\n"),
            ("sys/fs/cgroup/a.slice/b.slice/memory.max", "2097152000\n"),
            ("sys/fs/cgroup/a.slice/b.slice/seine.service/cgroup.controllers", "cpu memory\n"),
            ("sys/fs/cgroup/a.slice/b.slice/seine.service/memory.max", "max\n"),
            (limit_file, LIMIT),
        ]
    };
    let version_1 = |limit| {
        vec![
            ("proc/self/cgroup", "4:memory:/pod/a/b\n2:cpu,cpuacct:/a/b\n0::/\n"),
            ("proc/self/mountinfo", VERSION_1_MOUNTS),
            ("sys/fs/cgroup/cpu/a/cpu.cfs_quota_us", "100000\n"),
            ("sys/fs/cgroup/cpu/a/cpu.cfs_period_us", "100000\n"),
            ("sys/fs/cgroup/cpu/a/b/cpu.cfs_quota_us", "-1\n"),
            ("sys/fs/cgroup/memory/a/b/memory.limit_in_bytes", "9223372036854771712\n"),
            limit,
        ]
    };
    for files in [
        version_2("sys/fs/cgroup/a.slice/memory.max"),
        version_2("sys/fs/cgroup/a.slice/b.slice/seine.service/memory.high"),
        version_1(("sys/fs/cgroup/memory/a/memory.limit_in_bytes", LIMIT)),
        version_1(("sys/fs/cgroup/memory/memory.stat", "rss 1\nhierarchical_memory_limit 1048576000\n")),
    ] {
        let log = log_with_system_files(&files);
        assert!(log.contains("threads 1, memory_limit 400MB and cache_size 350MB"), "{log}");
    }
}

#[test]
fn the_first_password_is_shown_once_and_can_be_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let logs_in =
        |server: &Started, password| Client::connect(server.address, "seine", password, "seine").is_ok();
    let first = start(&mut serve(folder.path(), ""));
    let password = first.printed[0].rsplit(' ').next().unwrap().to_owned();
    assert!(logs_in(&first, &password));
    drop(first);

    let second = start(&mut serve(folder.path(), ""));
    assert!(second.printed.is_empty() && logs_in(&second, &password));
    drop(second);

    let third = start(&mut serve(folder.path(), "password = 'new'"));
    assert!(logs_in(&third, "new") && !logs_in(&third, &password));
}

#[test]
fn check_names_a_damaged_file() {
    let mut server = Seine::start();
    server.connect().run("CREATE TABLE t AS SELECT a, md5(a::text) FROM generate_series(1, 100000) a");
    let file = server.connect().one("SELECT files[1] FROM sys.segments LIMIT 1");
    assert!(server.stop().success());
    let mut check = Command::new(binary());
    check.args(["check", "--data"]).arg(server.data_folder());
    assert!(check.output().unwrap().status.success());

    let name = Path::new(&file).file_name().unwrap();
    let path = server.data_folder().join("segments").join(name);
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert!(complaint(&mut check).contains(name.to_str().unwrap()));
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let full_disk = fs::File::options().write(true).open("/dev/full").unwrap();
    let server = start(serve(folder.path(), "password = 'p'\nslow_query = '1ms'").stderr(full_disk));
    let mut client = Client::connect(server.address, "seine", "p", "seine").unwrap();
    client.run("SELECT pg_sleep(0.01)");
    assert_eq!(client.one("SELECT 1"), "1");
}
