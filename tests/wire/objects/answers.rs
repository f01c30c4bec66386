//! Answers that come from another region, from a proxy in front of the store, or from a store with quirks.

use super::{ROWS, SUM, Site};
use crate::harness::{Fault, MockS3, Seine, eventually};

const PAGE: &str = "<html><body>Back soon</body></html>";
const EXPORT_IN_PARTS: &str =
    "COPY (SELECT repeat('x', 99999) FROM generate_series(1, 90)) TO 's3://test/in-parts'";

/// A server with local segments, an empty table `t`, and a file for it in the store.
fn loader(site: &Site) -> Seine {
    site.s3.put("in/a.txt", "1\n2\n3\n");
    let variables = [site.s3.variables(), vec![("SEINE_S3_TIMEOUT_SECONDS", "1")]].concat();
    let server = Seine::start_on(site.root.path(), &variables);
    server.connect().run("CREATE TABLE t (a int)");
    server
}

#[test]
fn a_bucket_in_another_region_is_found() {
    let site = Site::new();
    let server = loader(&site);
    let moved = || Fault::AnswerWithHeader {
        status: 301,
        header: ("x-amz-bucket-region", "eu-west-1".into()),
        body: String::new(),
    };
    let missigned = || {
        let error = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>ap-south-1</Region></Error>";
        Fault::Answer(400, error.into())
    };
    let cases: [(_, fn() -> Fault); 2] = [("/eu-west-1/", moved), ("/ap-south-1/", missigned)];
    for (scope, fault) in cases {
        site.s3.intercept(move |request| (!request.header("authorization").contains(scope)).then(fault));
        server.connect().run("COPY t FROM 's3://test/in/a.txt'; COPY t TO 's3://test/out'");
    }
    assert_eq!(site.s3.get("out").unwrap().len(), 12);
}

#[test]
fn a_redirect_is_not_followed_and_is_no_success() {
    let site = Site::new();
    let server = loader(&site);
    let elsewhere = MockS3::start();
    elsewhere.put("page", PAGE);
    for status in [301, 302, 303, 307, 308] {
        let location = format!("{}/test/page?signature=hidden", elsewhere.endpoint);
        site.s3.intercept(move |_| {
            Some(Fault::AnswerWithHeader {
                status,
                header: ("location", location.clone()),
                body: String::new(),
            })
        });
        for sql in ["COPY t TO 's3://test/out'", "COPY t FROM 's3://test/in/a.txt'"] {
            let message = server.connect().fail(sql).message;
            assert!(message.ends_with(&format!("redirects to {}", elsewhere.endpoint)), "{message}");
        }
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_write_that_the_store_does_not_confirm_has_failed() {
    let site = Site::new();
    let server = loader(&site);
    site.s3.intercept(|request| match request.method.as_str() {
        "PUT" if request.key == "out" => Some(Fault::Answer(200, PAGE.into())),
        "POST" if request.query.contains_key("uploadId") => Some(Fault::Answer(200, "   ".into())),
        _ => None,
    });
    for sql in ["COPY t TO 's3://test/out'", EXPORT_IN_PARTS] {
        assert_eq!(server.connect().fail(sql).state, "58030");
    }
}

#[test]
fn a_part_of_a_listing_does_not_pass_for_the_whole() {
    let site = Site::new();
    let server = loader(&site);
    let truncated = |token: &str| {
        format!(
            "<ListBucketResult><IsTruncated>true</IsTruncated>{token}<Contents><Key>in/a.txt</Key><Size>6</Size>\
             <LastModified>2020-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"
        )
    };
    for listing in
        [PAGE.into(), truncated(""), truncated("<NextContinuationToken>same</NextContinuationToken>")]
    {
        site.s3.intercept(move |request| request.key.is_empty().then(|| Fault::Answer(200, listing.clone())));
        assert_eq!(server.connect().fail("COPY t FROM 's3://test/in/*'").state, "58030");
    }
}

#[test]
fn other_bytes_do_not_pass_for_a_range() {
    let site = Site::new();
    let server = loader(&site);
    for (status, range, body) in
        [(206, "0-3/6", "1\n2\n"), (206, "0-5/6", "1\n"), (206, "2-5/6", "2\n3\n"), (200, "", "7\n8\n9\n")]
    {
        site.s3.intercept(move |request| {
            let header = ("content-range", format!("bytes {range}"));
            (request.method == "GET").then(|| Fault::AnswerWithHeader { status, header, body: body.into() })
        });
        assert_eq!(server.connect().fail("COPY t FROM 's3://test/in/a.txt'").state, "58030");
    }
}

#[test]
fn a_file_that_cannot_be_found_fails_with_the_cause() {
    let site = Site::new();
    let server = loader(&site);
    for (status, code) in [(400, "ExpiredToken"), (403, "SignatureDoesNotMatch"), (404, "NoSuchBucket")] {
        site.s3
            .intercept(move |_| Some(Fault::Answer(status, format!("<Error><Code>{code}</Code></Error>"))));
        assert!(server.connect().fail("COPY t FROM 's3://test/in/a.txt'").message.contains(code));
    }
}

#[test]
fn an_outage_that_answers_404_needs_no_restart() {
    let site = Site::new();
    let server = site.start("data");
    let mut client = server.connect();
    for body in ["404 page not found", "<Error><Code>NoSuchBucket</Code></Error>"] {
        client.run(&format!("CREATE TABLE t AS {ROWS}"));
        site.s3.intercept(move |_| Some(Fault::Answer(404, body.into())));
        client.run("DROP TABLE t");
        assert_eq!(client.fail(&format!("CREATE TABLE t AS {ROWS}")).state, "58030");
        site.s3.intercept(|_| None);
        eventually("the segment is removed", || site.segments().is_empty());
    }
    client.run(&format!("CREATE TABLE t AS {ROWS}"));
    assert_eq!(client.one("SELECT sum(i) FROM t"), SUM);
}

#[test]
fn a_store_that_matches_only_unquoted_e_tags_is_served() {
    let site = Site::new();
    site.s3.intercept(|request| {
        let is_quoted = request.method == "PUT" && request.header("if-match").starts_with('"');
        is_quoted.then(|| Fault::Answer(412, "<Error><Code>PreconditionFailed</Code></Error>".into()))
    });
    let mut server = site.start("data");
    server.connect().run(&format!("CREATE TABLE t AS {ROWS}"));
    server.restart();
    assert_eq!(server.connect().one("SELECT sum(i) FROM t"), SUM);
}
