//! The attribute's arguments: a name, then keys.

use mongo_locked_duration::{MARK, MAX_HOLD, TTL};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, LitStr, Path, Result, Token, parse_quote};

use crate::values;

/// The one key whose name includes its value.
const REENTRANT_WAIT: &str = "reentrant = wait";

/// Every key, with an example of its use.
const KEYS: [(&str, &str); 13] = [
    ("ttl", "ttl = 60"),
    ("wait", "wait = 5"),
    ("max_hold", "max_hold = \"10 min\""),
    ("every", "every = \"1h\""),
    ("shared", "shared"),
    ("limit", "limit = 3"),
    ("reentrant", "reentrant"),
    (REENTRANT_WAIT, "reentrant = wait"),
    ("locks", "locks = self.locks"),
    ("lease", "lease = lease"),
    ("on_lost", "on_lost = cancel"),
    ("or_else", "or_else = |error| ..."),
    ("crate", "crate = path"),
];

const CONFLICTS: [[&str; 2]; 5] = [
    ["shared", "limit"],
    ["every", "shared"],
    ["every", "limit"],
    ["every", "reentrant"],
    ["reentrant", REENTRANT_WAIT],
];

pub struct Keys {
    pub name: Expr,
    /// `field: value`, for the keys that are fields of the core's `Call`.
    pub fields: Vec<TokenStream>,
    pub locks: Option<Expr>,
    pub lease: Option<Ident>,
    /// The word `cancel`, if that is the policy.
    pub cancel: Option<Ident>,
    pub or_else: Option<Expr>,
    pub krate: Path,
}

impl Parse for Keys {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut keys = Self {
            name: name(input)?,
            fields: Vec::new(),
            locks: None,
            lease: None,
            cancel: None,
            or_else: None,
            krate: parse_quote!(::mongo_locked),
        };
        let mut seen = Vec::new();
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if input.is_empty() {
                break;
            }
            let (word, key) = key(input)?;
            check_against(&word, key, &seen)?;
            if key == REENTRANT_WAIT {
                keys.fields.push(quote!(reentrant_wait: true));
            } else {
                keys.set(&word, input)?;
            }
            seen.push(key);
        }
        Ok(keys)
    }
}

impl Keys {
    fn set(&mut self, key: &Ident, input: ParseStream) -> Result<()> {
        let some = |value| quote!(::core::option::Option::Some(#value));
        let mut field = |value: TokenStream| {
            let field = Ident::new(&key.to_string(), Span::call_site());
            self.fields.push(quote!(#field: #value));
        };
        match key.to_string().as_str() {
            "ttl" => field(some(values::duration(key, &input.parse()?, TTL)?)),
            "max_hold" => field(some(values::duration(key, &input.parse()?, MAX_HOLD)?)),
            "every" => field(some(values::duration(key, &input.parse()?, MARK)?)),
            "wait" => field(values::wait(key, &input.parse()?)?),
            "limit" => field(some(values::limit(&input.parse()?)?)),
            "locks" => self.locks = Some(input.parse()?),
            "lease" => {
                let unnamed = |error: Error| Error::new(error.span(), "name a variable: `lease = lease`");
                self.lease = Some(input.parse().map_err(unnamed)?);
            }
            "on_lost" => self.cancel = values::cancel(&input.parse()?)?,
            "or_else" => self.or_else = Some(input.parse()?),
            "crate" if input.peek(LitStr) => self.krate = input.parse::<LitStr>()?.parse()?,
            "crate" => self.krate = input.call(Path::parse_mod_style)?,
            _flag => field(quote!(true)),
        }
        Ok(())
    }
}

fn name(input: ParseStream) -> Result<Expr> {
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
    input.parse()
}

/// Reads a key, and its `=` if it takes a value. Gives its word, and its name in `KEYS`.
fn key(input: ParseStream) -> Result<(Ident, &'static str)> {
    let span = input.span();
    let word = input.call(Ident::parse_any).ok();
    let known = word.and_then(|word| KEYS.iter().find(|(key, _)| word == key).map(|entry| (word, entry)));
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
    let conflict = |other: &&&str| CONFLICTS.contains(&[key, other]) || CONFLICTS.contains(&[other, key]);
    let message = match seen.iter().find(conflict) {
        _ if seen.contains(&key) => format!("`{key}` is given twice; remove one"),
        Some(other) => format!("`{key}` cannot be used with `{other}`; remove one"),
        None => return Ok(()),
    };
    Err(Error::new(word.span(), message))
}
