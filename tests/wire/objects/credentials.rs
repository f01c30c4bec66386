//! Keys from ECS, EKS and EC2. The mock store plays their services too, and every endpoint points at it.

use std::fs;

use super::{Site, refusal};
use crate::harness::{Fault, MockS3, S3Request, Seine};

const FAR_FUTURE: &str = "2999-01-01T00:00:00Z";

fn keys_as_json(key_id: &str, expiration: &str) -> Fault {
    let keys = serde_json::json!({
        "AccessKeyId": key_id, "SecretAccessKey": "secret", "Token": "session", "Expiration": expiration,
    });
    Fault::Answer(200, keys.to_string())
}

/// Names its keys after what the request proved.
fn services(request: &S3Request) -> Option<Fault> {
    Some(match request.key.as_str() {
        // These keys have always expired, so each request asks for new ones.
        "/container" => {
            keys_as_json(&format!("container-{}", request.header("authorization")), "2000-01-01T00:00:00Z")
        }
        "/sts" => Fault::Answer(
            200,
            format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <AccessKeyId>{}-{}</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>\
                 <SessionToken>session</SessionToken><Expiration>{FAR_FUTURE}</Expiration>\
                 </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
                request.query["RoleArn"], request.query["WebIdentityToken"]
            ),
        ),
        "/latest/api/token" => Fault::Answer(200, "token".into()),
        "/latest/meta-data/iam/security-credentials/" => Fault::Answer(200, "role".into()),
        "/latest/meta-data/iam/security-credentials/role" => keys_as_json("instance", FAR_FUTURE),
        _ => return None,
    })
}

/// Overrides whatever the machine that runs the tests has set. An empty variable counts as unset.
fn variables<'a>(site: &'a Site, sts: &'a str, own: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let common = [
        ("SEINE_S3_ENDPOINT", site.s3.endpoint.as_str()),
        ("SEINE_S3_INSTANCE_CREDENTIALS", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", site.s3.endpoint.as_str()),
        ("AWS_ENDPOINT_URL_STS", sts),
        ("AWS_EC2_METADATA_DISABLED", ""),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", ""),
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", ""),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", ""),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN", ""),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", ""),
    ];
    [&common, own].concat()
}

/// The key id that signs an export.
fn signer(site: &Site, server: &Seine) -> String {
    server.connect().run("COPY (SELECT 1) TO 's3://test/export'");
    let request = site.s3.requests().pop().unwrap();
    assert_eq!(request.header("x-amz-security-token"), "session");
    request.header("authorization").split(['=', '/']).nth(1).unwrap().to_owned()
}

#[test]
fn each_platform_gives_its_keys() {
    let site = Site::new();
    site.s3.intercept(services);
    let sts = format!("{}/sts", site.s3.endpoint);
    let container = format!("{}/container", site.s3.endpoint);
    let container = ("AWS_CONTAINER_CREDENTIALS_FULL_URI", container.as_str());
    let file = site.folder("token");
    let file = file.to_str().unwrap();
    let start = |own| Seine::start_on(site.root.path(), &variables(&site, &sts, own));
    fs::write(file, "first").unwrap();

    let web_identity = [container, ("AWS_WEB_IDENTITY_TOKEN_FILE", file), ("AWS_ROLE_ARN", "role")];
    let with_token = [container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "given")];
    let with_file = [container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", file)];
    let bare = [container];
    assert_eq!(signer(&site, &start(&[][..])), "instance");
    assert_eq!(signer(&site, &start(&web_identity[..])), "role-first");
    assert_eq!(signer(&site, &start(&bare[..])), "container-");
    assert_eq!(signer(&site, &start(&with_token[..])), "container-given");
    let server = start(&with_file[..]);
    assert_eq!(signer(&site, &server), "container-first");
    fs::write(file, "rotated\n").unwrap();
    assert_eq!(signer(&site, &server), "container-rotated");
}

#[test]
fn the_platform_is_asked_without_the_proxy() {
    // The store is its own proxy, and has no keys to give.
    let site = Site::new();
    let platform = MockS3::start();
    platform.intercept(services);
    let container = format!("{}/container", platform.endpoint);
    let proxy = [("HTTP_PROXY", site.s3.endpoint.as_str()), ("NO_PROXY", ""), ("no_proxy", "")];
    for (variable, key_id) in [
        (("AWS_CONTAINER_CREDENTIALS_FULL_URI", container.as_str()), "container-"),
        (("AWS_EC2_METADATA_SERVICE_ENDPOINT", platform.endpoint.as_str()), "instance"),
    ] {
        let own = [&proxy[..], &[variable]].concat();
        let server = Seine::start_on(site.root.path(), &variables(&site, &platform.endpoint, &own));
        assert_eq!(signer(&site, &server), key_id);
    }
}

#[test]
fn no_service_is_asked_without_the_setting_and_no_token_is_shown() {
    let site = Site::new();
    let sts = format!("{}/sts", site.s3.endpoint);
    let file = site.folder("token");
    fs::write(&file, "hidden-token").unwrap();
    let own = [
        ("SEINE_SEGMENT_STORE", "s3://test/seine"),
        ("SEINE_S3_TIMEOUT_SECONDS", "1"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", file.to_str().unwrap()),
        ("AWS_ROLE_ARN", "role"),
    ];
    let variables = variables(&site, &sts, &own);
    let without_setting = [&variables[..], &[("SEINE_S3_INSTANCE_CREDENTIALS", "false")]].concat();
    assert!(refusal(&site.folder("data"), &without_setting).contains("has no keys"));
    assert!(site.s3.requests().is_empty());

    site.s3.intercept(|request| Some(Fault::Answer(400, format!("bad token {:?}", request.query))));
    let refusal = refusal(&site.folder("data"), &variables);
    assert!(refusal.contains("could not get credentials") && !refusal.contains("hidden-token"), "{refusal}");
}
