//! The values of keys. Literals are checked here, and other expressions by the core at run time.

use std::ops::RangeInclusive;
use std::time::Duration;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, Expr, ExprLit, ExprUnary, Lit, LitStr, Result, UnOp};

/// Looks through the invisible group that `macro_rules!` puts around a fragment.
pub fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungrouped(&group.expr),
        _ => expr,
    }
}

pub fn duration(key: &Ident, value: &Expr, range: RangeInclusive<Duration>) -> Result<TokenStream> {
    let text = match ungrouped(value) {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => text.value(),
        Expr::Lit(ExprLit { lit: Lit::Int(seconds), .. }) if seconds.suffix().is_empty() => {
            seconds.base10_digits().to_owned()
        }
        Expr::Lit(_) | Expr::Unary(ExprUnary { op: UnOp::Neg(_), .. }) => {
            let forms = "whole seconds such as `60`, text such as `\"1.5s\"`, or a `Duration`";
            return Err(Error::new_spanned(value, format!("`{key}` takes {forms}")));
        }
        _ => return Ok(value.to_token_stream()),
    };
    let refused = |message| Error::new_spanned(value, message);
    let duration = mongo_locked_spec::duration::parse_or_seconds(&text).map_err(refused)?;
    mongo_locked_spec::duration::check(&key.to_string(), duration, range).map_err(refused)?;
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    Ok(quote!(::core::time::Duration::new(#seconds, #nanoseconds)))
}

pub fn duration_or_forever(
    key: &Ident,
    value: &Expr,
    range: RangeInclusive<Duration>,
) -> Result<TokenStream> {
    if is_word(value, "forever") {
        return Ok(quote!(::core::time::Duration::MAX));
    }
    duration(key, value, range)
        .map_err(|error| Error::new_spanned(value, format!("{error}; or write `{key} = forever`")))
}

pub fn literal(value: &Expr) -> Option<&LitStr> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text),
        _ => None,
    }
}

/// `check` is for a literal.
pub fn text(
    key: &Ident,
    value: &Expr,
    check: fn(&str) -> std::result::Result<(), String>,
) -> Result<TokenStream> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => {
            check(&text.value()).map_err(|message| Error::new_spanned(value, message))?;
        }
        Expr::Lit(_) => return Err(Error::new_spanned(value, format!("`{key}` takes text, in quotes"))),
        _ => {}
    }
    Ok(quote!(::std::string::ToString::to_string(&(#value))))
}

pub fn count(key: &Ident, value: &Expr, range: RangeInclusive<u32>) -> Result<TokenStream> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit: Lit::Int(count), .. })
            if count.base10_parse().is_ok_and(|count| range.contains(&count)) => {}
        Expr::Lit(_) | Expr::Unary(ExprUnary { op: UnOp::Neg(_), .. }) => {
            let message = format!("{key} must be a number from {} to {}", range.start(), range.end());
            return Err(Error::new_spanned(value, message));
        }
        _ => {}
    }
    Ok(value.to_token_stream())
}

/// The value of `on_lost`, if it is `cancel`.
pub fn cancel(value: &Expr) -> Result<Option<Ident>> {
    if is_word(value, "cancel") {
        Ok(Some(Ident::new("cancel", syn::spanned::Spanned::span(value))))
    } else if is_word(value, "finish") {
        Ok(None)
    } else {
        Err(Error::new_spanned(
            value,
            "write `on_lost = cancel`, or `on_lost = finish`, which is the default",
        ))
    }
}

pub fn is_word(value: &Expr, word: &str) -> bool {
    match ungrouped(value) {
        Expr::Path(path) => path.path.is_ident(word),
        value => literal(value).is_some_and(|text| text.value().trim().eq_ignore_ascii_case(word)),
    }
}
