//! Masks the secrets that error messages tend to quote, since a history keeps those messages for
//! months and shows them to whoever may read the collection.

const MASK: &str = "***";

/// Characters that a URL or a token cannot contain unescaped, and that often surround one.
const QUOTES: [char; 4] = ['"', '`', '<', '>'];

/// At the end of a word, these belong to the sentence around it.
const PUNCTUATION: [char; 10] = ['.', ',', ';', ':', '!', ')', ']', '}', '\'', '\\'];

/// Replaces a URL's credentials and query values, and `Bearer` and `Basic` tokens, with `***`.
///
/// It takes linear time, and masking the result again changes nothing. Mask a text before
/// shortening it, because half of a URL may not be recognized.
#[must_use]
pub fn mask(text: &str) -> String {
    // Some writers of JSON escape every slash.
    if text.contains(r":\/\/") {
        return mask(&text.replace(r"\/", "/"));
    }
    mask_words(&mask_credentials(text))
}

fn mask_credentials(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut masked = pieces.next().unwrap_or_default().to_owned();
    for url in pieces {
        masked.push_str("://");
        // What follows credentials that are already masked is not more of them.
        match end_of_credentials(url).filter(|_| !url.starts_with("***@")) {
            Some(end) => masked.extend([MASK, &url[end..]]),
            None => masked.push_str(url),
        }
    }
    masked
}

/// Finds the `@` that ends the credentials, in the text that follows a `://`.
///
/// A URL parser cannot do this. A URL is often in an error precisely because its password has an
/// unescaped `@`, `/`, `#` or space.
fn end_of_credentials(url: &str) -> Option<usize> {
    // A masked value or token may stand where the next URL began.
    let mask = url.match_indices(MASK).find(|(at, _)| url[..*at].ends_with(|c| c == '=' || ends_word(c)));
    let url = mask.map_or(url, |(at, _)| &url[..at]);
    let authority = before(url, |c| ends_word(c) || "/?#".contains(c));
    let first = if let Some(at) = authority.find('@') {
        at
    } else if authority.split(',').any(has_password) {
        url.lines().next()?.find('@')?
    } else if authority.contains(':') && !is_surely_host(authority) {
        // `svc:123/abc@host` starts like a host and a port.
        return last_at_sign(url);
    } else {
        return None;
    };
    Some(first + last_at_sign(&url[first..]).unwrap_or(0))
}

/// Whether a colon is followed by something other than a port.
fn has_password(host: &str) -> bool {
    let after_ipv6 = host.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let host = after_ipv6.map_or(host, |(_, port)| port);
    host.split_once(':').is_some_and(|(_, port)| port.trim_end_matches(PUNCTUATION).parse::<u16>().is_err())
}

fn is_surely_host(authority: &str) -> bool {
    let name = before(authority, |c| c == ':');
    name == "localhost" || name.contains(['.', '['])
}

/// The last `@` of a URL that is neither in a query's value nor the start of a path's segment.
fn last_at_sign(url: &str) -> Option<usize> {
    let url = before(url, ends_word);
    let values = url.find(['?', '#']).and_then(|query| Some(query + url[query..].find('=')?));
    let mut signs = url[..values.unwrap_or(url.len())].rmatch_indices('@');
    signs.find(|(at, _)| !url[..*at].ends_with('/')).map(|(at, _)| at)
}

/// Masks tokens and query values, each of which lies within one word.
fn mask_words(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let (mut header, mut scheme) = ("", "");
    for piece in text.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word).trim_end_matches(PUNCTUATION);
        if is_token(header, scheme, word) {
            masked.push_str(MASK);
        } else {
            push_with_masked_query(&mut masked, word);
        }
        masked.push_str(&piece[word.len()..]);
        if !word.is_empty() {
            (header, scheme) = (scheme, piece);
        }
    }
    masked
}

/// Whether `word` is a token, given the two words before it. "Bearer" and "basic" are English too,
/// so outside an `Authorization` header a token must not look like an ordinary word.
fn is_token(header: &str, scheme: &str, word: &str) -> bool {
    let Some(scheme) = scheme.strip_suffix([' ', '\t']).filter(|_| !word.is_empty()) else {
        return false;
    };
    let basic = ends_with_word(scheme, "basic");
    if !basic && !ends_with_word(scheme, "bearer") {
        return false;
    }
    let is_header = |text: &str| {
        let name = text.trim_end_matches([' ', ':', '=', '"', '\'', '\\']);
        ends_with_word(name, "authorization") && text[name.len()..].contains([':', '=', '"'])
    };
    if is_header(header) || is_header(scheme.trim_end_matches(char::is_alphabetic)) {
        return true;
    }
    let is_base64 = word.len().is_multiple_of(4)
        && word.len() >= 8
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
    let name = word.strip_suffix('=').unwrap_or(word);
    let is_plain = name.len() < 20
        && name.starts_with(char::is_alphabetic)
        && name.chars().skip(1).all(|c| c.is_lowercase() || c == '-');
    !is_plain && (is_base64 || !basic)
}

/// Appends `word`, without the values in its query and fragment if it is a URL or a path.
fn push_with_masked_query(masked: &mut String, word: &str) {
    let query = word.find('/').and_then(|path| Some(path + word[path..].find(['?', '#'])?));
    let (address, query) = word.split_at(query.unwrap_or(word.len()));
    masked.push_str(address);
    for pair in query.split_inclusive('&') {
        let bare = pair.trim_end_matches('&');
        match bare.split_once('=') {
            Some((key, value)) if !value.is_empty() => {
                masked.extend([key, "=", MASK, &pair[bare.len()..]]);
            }
            _ => masked.push_str(pair),
        }
    }
}

fn ends_with_word(text: &str, word: &str) -> bool {
    let last = text.rsplit(|c: char| !c.is_alphanumeric()).next();
    last.is_some_and(|last| last.eq_ignore_ascii_case(word))
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || QUOTES.contains(&c)
}

fn before(text: &str, end: impl Fn(char) -> bool) -> &str {
    text.split(end).next().unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::mask;

    #[track_caller]
    fn assert_masks(cases: &[(&str, &str)]) {
        for (text, masked) in cases {
            assert_eq!(mask(text), *masked);
        }
    }

    #[test]
    fn credentials_are_masked_in_any_scheme() {
        assert_masks(&[
            ("GET http://svc:hunter2@host/ failed", "GET http://***@host/ failed"),
            ("https://ghp_abc@example.com/a.git", "https://***@example.com/a.git"),
            (r#"{"url":"https:\/\/u:pw@h\/x"}"#, r#"{"url":"https://***@h/x"}"#),
            ("redis://:pw@cache:6379", "redis://***@cache:6379"),
            ("mongodb://u:pw@a:27017,b:27017/shop", "mongodb://***@a:27017,b:27017/shop"),
            ("mongodb+srv://u:pw@a/x, amqp://v:pw@b", "mongodb+srv://***@a/x, amqp://***@b"),
            ("https://u:pw@registry/@scope/name", "https://***@registry/@scope/name"),
            ("https://proxy/http://u:pw@[::1]:80", "https://proxy/http://***@[::1]:80"),
            ("smtp://ann@example.com:pw@mail", "smtp://***@mail"),
        ]);
    }

    #[test]
    fn a_password_may_have_any_character() {
        let odd = ["p@ss", "p/ss", "/pss", "pss/", "p#ss", "p?s=s", "p:ss", "p ss", "p\"ss", "p,s"];
        let odder = ["p@s/s", "p@s?s", "123/ss", "123#ss", "123456", "p%40ss", "pä✓", "[p]", "p***s", ""];
        for password in odd.into_iter().chain(odder) {
            let text = format!("bad URI 'mongodb://svc:{password}@a,b/shop', from ann@example.com");
            assert_eq!(mask(&text), "bad URI 'mongodb://***@a,b/shop', from ann@example.com");
        }
    }

    #[test]
    fn query_values_are_masked_and_their_keys_kept() {
        assert_masks(&[
            ("http://svc:hunter2@host/?token=abc", "http://***@host/?token=***"),
            ("for url (https://h?a=1&b&c=&d=x==).", "for url (https://h?a=***&b&c=&d=***)."),
            ("POST /hook?key=abc: 500", "POST /hook?key=***: 500"),
            ("https://h/cb#access_token=abc", "https://h/cb#access_token=***"),
            ("https://h/?to=https://i/?a=1&key=abc", "https://h/?to=***&key=***"),
            ("mongodb://u:p@h/?appName=a@b&key=abc", "mongodb://***@h/?appName=***&key=***"),
            (r#"{"url":"http://h/?k=abc","n":1}"#, r#"{"url":"http://h/?k=***","n":1}"#),
        ]);
    }

    #[test]
    fn tokens_are_masked() {
        assert_masks(&[
            ("sent Bearer eyJhbGci.eyJzdWIi.c2ln-_.", "sent Bearer ***."),
            ("bearer  sk_live_123, twice", "bearer  ***, twice"),
            ("Authorization: Bearer secret\nHost: h", "Authorization: Bearer ***\nHost: h"),
            ("authorization=bearer secret", "authorization=bearer ***"),
            (r#"{"Authorization":"Bearer secret"}"#, r#"{"Authorization":"Bearer ***"}"#),
            ("{ authorization: 'Basic dTpw' }", "{ authorization: 'Basic ***' }"),
            ("sent Basic c3ZjOmh1bnRlcjI=", "sent Basic ***"),
        ]);
    }

    #[test]
    fn ordinary_text_stays_as_it_is() {
        for text in [
            "",
            "Is a=b? Ask ann@example.com: 5/6 failed ✓\n",
            "https://example.com:8443/a/b#top, says ann@example.com",
            "mongodb://a:27017,b:27017,[::1]:27017/shop is down; tell ann@example.com",
            "could not reach http://db:27017: tell ann@example.com",
            "https://example.com/@scope/name and http://localhost:4873/name@1.2.3",
            "at run (file:///app/node_modules/.pnpm/a@1.0.0/index.js:3:9)",
            r#"{"url":"http://host","by":"ann@example.com"}"#,
            "Missing bearer token. Basic authentication failed for the basic TypeScript plan",
            r#"WWW-Authenticate: Bearer realm="api""#,
        ] {
            assert_eq!(mask(text), text);
        }
    }

    #[test]
    fn masking_twice_changes_nothing() {
        let parts: Vec<_> =
            "a://|u:p|h|:80|:|@|/|?|#|k=|=|&|,|.| |\n|\"|é|[|]|Bearer |Basic |dTpwdTpw|authorization:"
                .split('|')
                .collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..12).map(|_| parts[random.usize(..parts.len())]).collect();
            let masked = mask(&text);
            assert_eq!(mask(&masked), masked, "{text:?}");
        }
    }

    /// At quadratic cost, this would not end.
    #[test]
    fn megabytes_of_near_misses_are_left_alone() {
        for part in ["a://b:c", "a://b:c ", "/?", "/@", "bearer ", " ", ".", "a"] {
            let text = format!("a://b:1{}", part.repeat(1_000_000 / part.len()));
            assert!(mask(&text) == text, "{part}");
        }
    }
}
