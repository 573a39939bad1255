//! The HTTP requests that only read, or only log in.

use super::is_listed;

/// The methods that RFC 9110 and WebDAV define as safe.
const SAFE_METHODS: &str = "GET HEAD OPTIONS TRACE PROPFIND";
/// Last path segments of login endpoints, without a file extension.
const LOGIN_PAGES: &str = "login logon signin sign_in sign-in log-in log_in auth authenticate wp-login \
    user_login do_login dologin j_security_check";
/// Header and parameter names with which frameworks let a request replace its own method.
const METHOD_OVERRIDES: [&str; 5] =
    ["method-override", "x-http-method", "?_method=", "&_method=", "\"_method\""];

pub(super) fn is_safe_method(method: &str) -> bool {
    is_listed(SAFE_METHODS, method)
}

pub(super) fn is_post(method: &str) -> bool {
    method.eq_ignore_ascii_case("POST")
}

/// `text` is a URL path, a header, or a query, form or JSON body. curl's `--url-query` takes a leading `+`.
pub(super) fn overrides_method(text: &str) -> bool {
    let text = format!("&{}", text.trim_start_matches('+')).to_ascii_lowercase().replace("%5f", "_");
    METHOD_OVERRIDES.iter().any(|name| text.contains(name))
}

/// A line break would end the header, and could start a second request.
pub(super) fn is_plain_header(text: &str) -> bool {
    !text.contains(['\r', '\n']) && !overrides_method(text)
}

/// Whether `path`, the part of a URL after its host, names a login endpoint.
pub(super) fn is_login(path: &str) -> bool {
    let path = path.split(['?', '#']).next().unwrap_or(path).trim_end_matches('/');
    let (directories, page) = path.rsplit_once('/').unwrap_or(("", path));
    let (stem, extension) = page.split_once('.').unwrap_or((page, ""));
    // In `delete.php/login`, the script that runs is not the last segment.
    let is_script =
        |segment: &str| segment.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
    is_listed(LOGIN_PAGES, stem)
        && extension.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && !directories.split('/').any(is_script)
}
