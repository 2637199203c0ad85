//! The attribute's arguments: a name, then keys.

use mongo_locked_spec::cron::{Timetable, check_cron, check_zone};
use mongo_locked_spec::{Method, Rule, Spec};
use proc_macro2::{Ident, Span};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, LitStr, Path, Result, Token, parse_quote};

use crate::name::{Names, WRITE_A_LIST};
use crate::option::{OptionKey, is_word};

/// Every key, with an example of its use. A key that has the name of an option of the [`Spec`] needs nothing but its row.
const KEYS: &[(&str, &str)] = &[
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
    ("rate", "rate = \"100/min\""),
    ("burst", "burst = 10"),
    ("reentrant", "reentrant"),
    ("reentrant = wait", "reentrant = wait"),
    ("locks", "locks = self.locks"),
    ("lease", "lease = lease"),
    ("on_lost", "on_lost = cancel"),
    ("or_else", "or_else = |error| ..."),
    ("allow_escape", "allow_escape"),
    ("crate", "crate = path"),
];

pub struct Keys {
    pub names: Names,
    pub options: Vec<OptionKey>,
    pub locks: Option<Expr>,
    pub lease: Option<Ident>,
    /// Where the word `cancel` is written, if that is the value of `on_lost`.
    pub cancel: Option<Span>,
    pub or_else: Option<Expr>,
    pub allows_escape: bool,
    pub krate: Path,
}

impl Parse for Keys {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut keys = Self {
            names: names(input)?,
            options: Vec::new(),
            locks: None,
            lease: None,
            cancel: None,
            or_else: None,
            allows_escape: false,
            krate: parse_quote!(::mongo_locked),
        };
        let mut seen = Vec::new();
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if input.is_empty() {
                break;
            }
            let span = input.span();
            let (key, has_value) = key(input)?;
            if seen.contains(&key) {
                return Err(Error::new(span, format!("`{key}` is given twice; remove one")));
            }
            seen.push(key);
            match Spec::rule(key) {
                Some(rule) => {
                    let expr = has_value.then(|| input.parse()).transpose()?;
                    keys.options.push(OptionKey::new(key, span, &rule, expr)?);
                }
                None => keys.set(key, input)?,
            }
        }
        keys.check_combination()?;
        keys.check_timetable()?;
        Ok(keys)
    }
}

impl Keys {
    /// Reads the value of a key that only the macro has.
    fn set(&mut self, key: &str, input: ParseStream) -> Result<()> {
        match key {
            "locks" => self.locks = Some(input.parse()?),
            "lease" => {
                let unnamed = |error: Error| Error::new(error.span(), "name a variable: `lease = lease`");
                self.lease = Some(input.parse().map_err(unnamed)?);
            }
            "on_lost" => self.cancel = cancel(&input.parse()?)?,
            "or_else" => self.or_else = Some(input.parse()?),
            "allow_escape" => self.allows_escape = true,
            "crate" if input.peek(LitStr) => self.krate = input.parse::<LitStr>()?.parse()?,
            "crate" => self.krate = input.call(Path::parse_mod_style)?,
            _ => return Err(input.error(format!("`{key}` is not an option of a call"))),
        }
        Ok(())
    }

    fn option(&self, name: &str) -> Option<&OptionKey> {
        self.options.iter().find(|option| option.name == name)
    }

    fn check_combination(&self) -> Result<()> {
        let mut spec = Spec::default();
        for OptionKey { name, span, value, .. } in &self.options {
            spec.set(name, value.clone())
                .ok_or_else(|| Error::new(*span, format!("`{name}` needs a value")))?;
            if self.names.is_list && (spec.runs_once() || spec.rate.is_some()) {
                let what = if spec.runs_once() { "job" } else { "rate" };
                let message = format!("a {what} has one name, so `{name}` cannot be used with a list");
                return Err(Error::new(*span, message));
            }
        }
        let method = if spec.runs_once() { Method::Once } else { Method::TryRun };
        let is_known = |name: &str| self.option(name).is_none_or(|option| option.is_known);
        spec.check_with_stand_ins(method, is_known).map_err(|invalid| {
            let option = invalid.option.and_then(|name| self.option(name));
            Error::new(option.map_or_else(Span::call_site, |option| option.span), invalid.message)
        })
    }

    /// Checks whichever of `cron` and `time_zone` are literals. Only the host that runs the job can tell whether it needs
    /// a zone, so that is left to the call.
    fn check_timetable(&self) -> Result<()> {
        let literal = |name| self.option(name).and_then(|option| Some((option.text()?, &option.expr)));
        let cron = literal("cron");
        if let Some((cron, expr)) = cron {
            check_cron(cron).map_err(|message| Error::new_spanned(expr, message))?;
        }
        let Some((zone, expr)) = literal("time_zone") else { return Ok(()) };
        let checked =
            cron.map_or_else(|| check_zone(zone), |(cron, _)| Timetable::new(cron, Some(zone)).map(drop));
        checked.map_err(|message| Error::new_spanned(expr, message))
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

/// Reads a key and its `=`. Gives its name, and whether a value follows.
fn key(input: ParseStream) -> Result<(&'static str, bool)> {
    let span = input.span();
    if input.peek(LitStr) {
        return Err(Error::new(span, format!("expected a key; {WRITE_A_LIST}")));
    }
    let word = input.call(Ident::parse_any).ok();
    let Some(&(key, example)) = word.and_then(|word| KEYS.iter().find(|(key, _)| word == key)) else {
        let keys = KEYS.iter().map(|(key, _)| format!("`{key}`")).collect::<Vec<_>>().join(", ");
        return Err(Error::new(span, format!("unknown key; the keys are {keys}")));
    };
    let has_sign = input.parse::<Option<Token![=]>>()?.is_some();
    let has_value = has_sign && !input.is_empty() && !input.peek(Token![,]);
    let message = match key == example {
        true if has_value && matches!(Spec::rule(key), Some(Rule::Reentry)) => return Ok((key, true)),
        true if has_sign => format!("`{key}` takes no value; write just `{key}`"),
        false if !has_value => format!("`{key}` needs a value, as in `{example}`"),
        _ => return Ok((key, has_value)),
    };
    Err(Error::new(span, message))
}

/// Reads the value of `on_lost`, and gives its span if it is `cancel`.
fn cancel(value: &Expr) -> Result<Option<Span>> {
    if is_word(value, "cancel") || is_word(value, "finish") {
        return Ok(is_word(value, "cancel").then(|| value.span()));
    }
    Err(Error::new_spanned(value, "write `on_lost = cancel`, or `on_lost = finish`, which is the default"))
}
