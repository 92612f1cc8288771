//! Turns an HTTP path into a route: each segment that is a number, an id or a token becomes `{id}`.
//!
//! Tokens have no fixed form, so they are recognised by how little they look like words. A doubtful
//! segment is hidden: that costs only a less exact name, while the opposite mistake leaks a secret.

use std::borrow::Cow;

pub const PLACEHOLDER: &[u8] = b"{id}";
/// The characters that separate the words of a segment.
const SEPARATORS: &[u8] = b"-_.~:,@$*";
/// A longer run of letters in one case is taken for an id.
const LONGEST_WORD: usize = 31;
/// Numbers that are part of a name, as in `sha256` and `x509`.
const NAMING_NUMBERS: [&[u8]; 7] = [b"128", b"256", b"264", b"360", b"365", b"509", b"512"];
/// The prefixes of API keys and JSON web tokens.
const KEY_PREFIXES: &str = "eyJ sk_ sk- pk_ rk_ ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- xox tok_ whsec_ AKIA ASIA AIza";
const SHORTEST_KEY: usize = 12;

/// For each letter from `a` to `z`, the letters that often follow it in English and in programs.
const FOLLOWERS: [u32; 26] = letter_sets([
    "bcdfgiklmnprstuvwxyz",
    "aeilorsuy",
    "acehiklortuy",
    "adegilmorsuy",
    "abcdefgilmnopqrstvwxy",
    "aefilortuy",
    "aeghilnorsu",
    "aeiortuy",
    "abcdefglmnoprstvxz",
    "aeosu",
    "aeis",
    "adeilostuy",
    "abeilmopsuy",
    "acdefgiklnostuvy",
    "abcdfgiklmnoprstuvwxy",
    "aehiloprstuy",
    "lu",
    "acdefgiklmnoprstuvy",
    "acehiklmopqstuwy",
    "acehiloprstuy",
    "abcdegilmnprst",
    "aeio",
    "aehinors",
    "ceipty",
    "aelmnops",
    "aeio",
]);

const fn letter_sets(lists: [&str; 26]) -> [u32; 26] {
    let (mut sets, mut letter) = ([0; 26], 0);
    while letter < 26 {
        let mut rest = lists[letter].as_bytes();
        while let [first, others @ ..] = rest {
            sets[letter] |= 1 << (*first - b'a');
            rest = others;
        }
        letter += 1;
    }
    sets
}

/// The route of a path. Returns `None` if the path has no ids, and so is its own route.
pub fn of(path: &[u8]) -> Option<Vec<u8>> {
    let segments = || path.split(|byte| *byte == b'/');
    let shown = |segment| match is_id(&percent_decoded(segment)) {
        true => PLACEHOLDER,
        false => segment,
    };
    segments()
        .any(|segment| shown(segment) != segment)
        .then(|| Vec::from_iter(segments().map(shown)).join(&b'/'))
}

pub fn percent_decoded(text: &[u8]) -> Cow<'_, [u8]> {
    percent_encoding::percent_decode(text).into()
}

/// Whether a percent-decoded path segment looks like an id or a token.
pub fn is_id(segment: &[u8]) -> bool {
    if !segment.is_ascii() {
        let is_of_words = |it: char| it.is_alphabetic() || "-_.".contains(it);
        let mut ascii = segment.split(|byte| !byte.is_ascii());
        return !str::from_utf8(segment).is_ok_and(|text| text.chars().all(is_of_words))
            || ascii.any(is_id);
    }
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || SEPARATORS.contains(byte);
    let is_key = segment.len() >= SHORTEST_KEY
        && KEY_PREFIXES
            .split(' ')
            .any(|prefix| segment.starts_with(prefix.as_bytes()));
    let is_address = segment.iter().skip(1).any(|byte| *byte == b'@');
    // Other characters come from base64, a parameter, a second encoding, or text that a user typed.
    if !segment.iter().all(is_plain) || is_key || is_address {
        return true;
    }
    let words = segment
        .split(|byte| SEPARATORS.contains(byte))
        .filter(|it| !it.is_empty());
    let (mut oddness, mut len) = (0, 0);
    for (place, word) in words.enumerate() {
        // A small number after a word is a version or the like: `v1.2`, `utf-8`.
        if is_number(word) && (place == 0 || word.len() > 2) || is_surely_id(word) {
            return true;
        }
        oddness += oddness_of(word);
        len += word.len();
    }
    oddness >= 3 && oddness * 4 >= len || oddness >= 6 && oddness * 6 >= len
}

fn is_number(word: &[u8]) -> bool {
    word.iter().all(u8::is_ascii_digit)
}

fn numbers(word: &[u8]) -> impl Iterator<Item = &[u8]> {
    word.split(|byte| !byte.is_ascii_digit())
        .filter(|it| !it.is_empty())
}

/// Whether a word of letters and digits has a form that only ids have.
fn is_surely_id(word: &[u8]) -> bool {
    let count = numbers(word).count();
    let is_hex =
        word.iter().all(u8::is_ascii_hexdigit) && word.len() >= if count == 0 { 8 } else { 4 };
    let has_long_number = numbers(word).any(|it| it.len() > 2 && !NAMING_NUMBERS.contains(&it));
    let is_of_one_case = !has_both_cases(word);
    is_hex
        || word.len() >= SHORTEST_KEY && !word.iter().any(u8::is_ascii_lowercase)
        || has_long_number
        || count > 2
        || is_of_one_case
            && (word.len() > LONGEST_WORD
                || count == 2 && !is_version(word)
                || count == 1 && word.len() >= 16)
}

fn has_both_cases(word: &[u8]) -> bool {
    word.iter().skip(1).any(u8::is_ascii_uppercase) && word.iter().any(u8::is_ascii_lowercase)
}

/// Whether the word is an API version, such as `v1beta2` or `v2p1`.
fn is_version(word: &[u8]) -> bool {
    let mut letters = word.split(u8::is_ascii_digit).filter(|it| !it.is_empty());
    matches!(word, [b'v', b'0'..=b'9', ..])
        && letters.all(|it| matches!(it, b"v" | b"alpha" | b"beta" | b"rc" | b"p"))
}

/// Counts the pairs of adjacent characters that are rare in real words. In random letters and
/// digits, more than half of the pairs are.
fn oddness_of(word: &[u8]) -> usize {
    if is_version(word) {
        return 0;
    }
    let is_camel_case = has_both_cases(word);
    // A number at the end is usual: `oauth2`.
    let ending = word
        .iter()
        .rev()
        .take_while(|it| it.is_ascii_digit())
        .count();
    let word = if is_camel_case {
        word
    } else {
        &word[..word.len() - ending]
    };
    let (mut odd_letters, mut others, mut hump) = (0, 0, 1);
    for (place, &[left, right]) in word.array_windows().enumerate() {
        let begins_hump = right.is_ascii_uppercase()
            && (!left.is_ascii_uppercase()
                || word.get(place + 2).is_some_and(u8::is_ascii_lowercase));
        match (left.is_ascii_digit(), right.is_ascii_digit()) {
            (true, true) => {}
            // The next word of `OAuth2Callback` begins.
            (true, false)
                if begins_hump
                    && word
                        .get(place + 2..place + 5)
                        .is_some_and(|it| it.iter().all(u8::is_ascii_lowercase)) => {}
            (true, false) | (false, true) => others += 1,
            _ if begins_hump => others += usize::from(hump <= 2),
            _ => {
                let [left, right] = [left, right].map(|it| it.to_ascii_lowercase() - b'a');
                odd_letters += usize::from(FOLLOWERS[usize::from(left)] >> right & 1 == 0);
            }
        }
        hump = if begins_hump { 1 } else { hump + 1 };
    }
    // A short word may be an abbreviation: `xmlrpc`, `jwks`.
    match word.len() <= 7 && !is_camel_case && others == 0 {
        true => odd_letters.min(1),
        false => odd_letters + others,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

    use super::*;

    fn route(path: &str) -> String {
        String::from_utf8(of(path.as_bytes()).unwrap_or(path.into())).unwrap()
    }

    #[test]
    fn numbers_ids_and_tokens_are_hidden() {
        let ids = "1 42 -7 3.14 2026-01-31 10.0.0.7 user123 order_88213 INV-2026-0042 17.json 4af1.png deadbeefcafe \
            5b1c7e52-93aa-4d0e-8f6b-0c2d4e6f8a1b 5B1C7E52-93AA-4D0E-8F6B-0C2D4E6F8A1B.pdf 0f3a9c7e1b5d2468ace0 \
            01J8ZQ4X7MKD3VWT9RBN5HCYFE c2VjcmV0 bXkgc2VjcmV0IHZhbHVl YW5uOnN3b3JkZmlzaA== kQ-x_Zr7TbWv-pLm aZ3kP9 \
            eyJhbGciOiJub25lIn0.eyJzdWIiOiJhbm4ifQ. sk_made_up_for_tests key-xQvRtLzPwKdNbHsJ zqxjvkwpfhgmtbrd \
            ann@example.org ann%40example.org ann%2540example.org %31%32%33 %2B15550100 a%3Bjsessionid%3Dsecret \
            token=secret two%20words bot123:secret bot7:AAkXq_rTzWvLpNb Users('ann') app.3f9a1c2b.js %ff%fe a1b2g3 OPENSESAMENOW";
        let kept = Vec::from_iter(
            ids.split_whitespace()
                .filter(|id| route(&format!("/a/{id}/b")) != "/a/{id}/b"),
        );
        assert_eq!(kept, [""; 0]);
    }

    #[test]
    fn words_stay() {
        let words = "v1 v2.1 v1beta1 v2alpha3 oauth2 OAuth2Callback getUserProfile getUserById GetHTTPStatus listS3Buckets \
            index.html api-docs api_v2 swagger-ui.css openid-configuration .well-known jwks.json xmlrpc.php robots.txt \
            favicon.ico graphql healthz healthcheck readyz k8s i18n s3 ec2 2fa e2e sha256 x509 base64 utf-8 mp4 ipv6 \
            feed face add _search _bulk @types ~ann $metadata items:batchGet caf%C3%A9 wp-admin phpmyadmin README.md \
            jquery.min.js main.css.map bootstrap.bundle.min.js sitemap.xml.gz internationalization subscriptions webhooks \
            how-to-configure-a-reverse-proxy-with-tls helloworld.Greeter SayHello forgot_password XMLHttpRequest * .. \
            customresourcedefinitions checkout dashboard thumbnails downloads userinfo whoami db_backup httpbin";
        let hidden = Vec::from_iter(
            words
                .split_whitespace()
                .filter(|word| of(word.as_bytes()).is_some()),
        );
        assert_eq!(hidden, [""; 0]);
        assert_eq!(route("/order/7/item/8/"), "/order/{id}/item/{id}/");
    }

    #[test]
    fn hardly_any_random_token_passes_for_words() {
        const LOWER: &str = "abcdefghijklmnopqrstuvwxyz";
        let (upper, digits) = (LOWER.to_uppercase(), "0123456789");
        let mut runner = TestRunner::deterministic();
        for (alphabet, len, most_in_1000) in [
            (format!("{digits}abcdef"), 8, 0),
            (format!("{LOWER}{upper}{digits}-_"), 11, 30),
            (format!("{LOWER}{upper}{digits}-_"), 22, 1),
            (format!("{LOWER}{upper}{digits}"), 16, 3),
            (format!("{LOWER}{upper}"), 20, 5),
            (format!("{LOWER}{digits}"), 16, 0),
            (format!("{upper}234567"), 16, 3),
            (LOWER.to_owned(), 16, 20),
            (LOWER.to_owned(), 32, 0),
        ] {
            let tokens =
                prop::collection::vec(prop::sample::select(alphabet.clone().into_bytes()), len);
            let mut token = || tokens.new_tree(&mut runner).unwrap().current();
            let missed = (0..1000).filter(|_| !is_id(&token())).count();
            assert!(missed <= most_in_1000, "{missed} of {len} from {alphabet}");
        }
    }
}
