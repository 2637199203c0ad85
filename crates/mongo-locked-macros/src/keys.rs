//! The attribute's arguments: a name, then keys.

use std::ops::RangeInclusive;
use std::time::Duration;

use mongo_locked_spec::cron::{Timetable, check_cron, check_zone};
use mongo_locked_spec::limits::{MARK, MAX_HOLD, PERIOD, TTL};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, LitStr, Path, Result, Token, parse_quote};

use crate::name::{Names, WRITE_A_LIST};
use crate::values;

const LIMIT: RangeInclusive<u32> = 1..=200;
const WAIT: RangeInclusive<Duration> = Duration::ZERO..=Duration::MAX;

/// The one key whose name includes its value.
const REENTRANT_WAIT: &str = "reentrant = wait";

/// Every key, with an example of its use.
const KEYS: [(&str, &str); 20] = [
    ("ttl", "ttl = 60"),
    ("wait", "wait = 5"),
    ("max_hold", "max_hold = \"10 min\""),
    ("every", "every = \"1h\""),
    ("remember", "remember = \"10 min\""),
    ("cron", "cron = \"0 2 * * *\""),
    ("time_zone", "time_zone = \"Europe/Paris\""),
    ("attempts", "attempts = 3"),
    ("history", "history"),
    ("shared", "shared"),
    ("limit", "limit = 3"),
    ("weight", "weight = 2"),
    ("reentrant", "reentrant"),
    (REENTRANT_WAIT, "reentrant = wait"),
    ("locks", "locks = self.locks"),
    ("lease", "lease = lease"),
    ("on_lost", "on_lost = cancel"),
    ("or_else", "or_else = |error| ..."),
    ("allow_escape", "allow_escape"),
    ("crate", "crate = path"),
];

/// No two keys of a group go together.
const CONFLICTS: [&[&str]; 3] = [
    &["every", "remember", "cron", "shared", "limit"],
    &["every", "remember", "cron", "reentrant"],
    &["reentrant", REENTRANT_WAIT],
];

/// The keys that make the function a job that runs once.
const JOB_KEYS: [&str; 3] = ["every", "remember", "cron"];

/// Each of these keys needs one of the keys beside it.
const NEEDS: [(&str, &[&str]); 3] =
    [("time_zone", &["cron"]), ("attempts", &["cron", "every"]), ("weight", &["limit"])];

pub struct Keys {
    pub names: Names,
    /// `field: value`, for the keys that are fields of the core's `Call`.
    pub fields: Vec<TokenStream>,
    /// The same, for the fields of its `JobOptions`.
    pub job: Vec<TokenStream>,
    pub locks: Option<Expr>,
    pub lease: Option<Ident>,
    /// The word `cancel`, if that is the policy.
    pub cancel: Option<Ident>,
    pub or_else: Option<Expr>,
    pub allows_escape: bool,
    pub krate: Path,
    /// The values of `cron` and `time_zone`, if they are literals.
    cron: Option<LitStr>,
    time_zone: Option<LitStr>,
}

impl Parse for Keys {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut keys = Self {
            names: names(input)?,
            fields: Vec::new(),
            job: Vec::new(),
            locks: None,
            lease: None,
            cancel: None,
            or_else: None,
            allows_escape: false,
            krate: parse_quote!(::mongo_locked),
            cron: None,
            time_zone: None,
        };
        let (mut seen, mut needs) = (Vec::new(), Vec::new());
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if input.is_empty() {
                break;
            }
            let (word, key) = key(input)?;
            check_against(&word, key, &seen)?;
            if keys.names.is_list && JOB_KEYS.contains(&key) {
                return Err(Error::new(
                    word.span(),
                    format!("a job has one name, so `{key}` cannot be used with a list"),
                ));
            }
            if key == REENTRANT_WAIT {
                keys.fields.push(quote!(reentrant_wait: true));
            } else {
                keys.set(&word, input)?;
            }
            seen.push(key);
            needs.extend(NEEDS.iter().find(|(needy, _)| *needy == key).map(|(_, needed)| (word, needed)));
        }
        needs.iter().try_for_each(|(word, needed)| check_need(word, needed, &seen))?;
        keys.check_zones_agree()?;
        Ok(keys)
    }
}

impl Keys {
    fn set(&mut self, key: &Ident, input: ParseStream) -> Result<()> {
        let some = |value| quote!(::core::option::Option::Some(#value));
        let name = Ident::new(&key.to_string(), Span::call_site());
        let mut field = |value: TokenStream| self.fields.push(quote!(#name: #value));
        let mut job = |value: TokenStream| self.job.push(quote!(#name: #value));
        match key.to_string().as_str() {
            "ttl" => field(some(values::duration(key, &input.parse()?, TTL)?)),
            "max_hold" => field(some(values::duration_or_forever(key, &input.parse()?, MAX_HOLD)?)),
            "every" => job(some(values::duration(key, &input.parse()?, PERIOD)?)),
            "remember" => job(some(values::duration_or_forever(key, &input.parse()?, MARK)?)),
            "cron" => {
                let value = input.parse()?;
                job(some(values::text(key, &value, check_cron)?));
                self.cron = values::literal(&value).cloned();
            }
            "time_zone" => {
                let value = input.parse()?;
                job(some(values::text(key, &value, check_zone)?));
                self.time_zone = values::literal(&value).cloned();
            }
            "attempts" => job(some(values::count(key, &input.parse()?, 1..=1000)?)),
            "history" => job(quote!(true)),
            "wait" => field(some(values::duration_or_forever(key, &input.parse()?, WAIT)?)),
            "limit" | "weight" => field(some(values::count(key, &input.parse()?, LIMIT)?)),
            "locks" => self.locks = Some(input.parse()?),
            "lease" => {
                let unnamed = |error: Error| Error::new(error.span(), "name a variable: `lease = lease`");
                self.lease = Some(input.parse().map_err(unnamed)?);
            }
            "on_lost" => self.cancel = values::cancel(&input.parse()?)?,
            "or_else" => self.or_else = Some(input.parse()?),
            "allow_escape" => self.allows_escape = true,
            "crate" if input.peek(LitStr) => self.krate = input.parse::<LitStr>()?.parse()?,
            "crate" => self.krate = input.call(Path::parse_mod_style)?,
            _flag => field(quote!(true)),
        }
        Ok(())
    }

    /// The expression may name a zone too. Whether it needs one is for the host that runs it to say.
    fn check_zones_agree(&self) -> Result<()> {
        let (Some(cron), Some(zone)) = (&self.cron, &self.time_zone) else { return Ok(()) };
        let timetable = Timetable::new(&cron.value(), Some(&zone.value()));
        timetable.map(drop).map_err(|message| Error::new_spanned(zone, message))
    }
}

fn names(input: ParseStream) -> Result<Names> {
    let ahead = input.fork();
    let is_key = ahead.call(Ident::parse_any).is_ok_and(|word| {
        let alone = ahead.is_empty() || ahead.peek(Token![,]);
        ahead.peek(Token![=]) || (alone && (word == "shared" || word == "reentrant"))
    });
    if input.is_empty() || is_key {
        return Err(Error::new(
            input.span(),
            "the lock's name comes first: `#[mongo_locked(\"name\", ttl = 60)]`",
        ));
    }
    Names::new(input.parse()?)
}

/// Reads a key, and its `=` if it takes a value. Gives its word, and its name in `KEYS`.
fn key(input: ParseStream) -> Result<(Ident, &'static str)> {
    let span = input.span();
    if input.peek(LitStr) {
        return Err(Error::new(span, format!("expected a key; {WRITE_A_LIST}")));
    }
    let word = input.call(Ident::parse_any).ok();
    let entry = word.as_ref().and_then(|word| KEYS.iter().find(|(key, _)| word == key));
    let known = word.zip(entry);
    let Some((word, (key, example))) = known else {
        let keys = KEYS.map(|(key, _)| format!("`{key}`")).join(", ");
        return Err(Error::new(span, format!("unknown key; the keys are {keys}")));
    };
    let has_sign = input.parse::<Option<Token![=]>>()?.is_some();
    let has_value = has_sign && !input.is_empty() && !input.peek(Token![,]);
    if word == "reentrant" && has_sign {
        return match input.parse() {
            Ok(value) if values::is_word(&value, "wait") => Ok((word, REENTRANT_WAIT)),
            _ => Err(Error::new(span, format!("write just `reentrant`, or `{REENTRANT_WAIT}`"))),
        };
    }
    match key == example {
        true if has_sign => Err(Error::new(span, format!("`{key}` takes no value; write just `{key}`"))),
        false if !has_value => Err(Error::new(span, format!("`{key}` needs a value, as in `{example}`"))),
        _ => Ok((word, key)),
    }
}

fn check_against(word: &Ident, key: &str, seen: &[&str]) -> Result<()> {
    let conflict =
        |other: &&&str| CONFLICTS.iter().any(|group| group.contains(&key) && group.contains(other));
    let message = match seen.iter().find(conflict) {
        _ if seen.contains(&key) => format!("`{key}` is given twice; remove one"),
        Some(other) => format!("`{key}` cannot be used with `{other}`; remove one"),
        None => return Ok(()),
    };
    Err(Error::new(word.span(), message))
}

fn check_need(word: &Ident, needed: &[&str], seen: &[&str]) -> Result<()> {
    if needed.iter().any(|key| seen.contains(key)) {
        return Ok(());
    }
    let example = KEYS.iter().find(|(key, _)| needed.contains(key)).map_or("", |(_, example)| example);
    Err(Error::new(word.span(), format!("`{word}` needs `{}`, as in `{example}`", needed.join("` or `"))))
}
