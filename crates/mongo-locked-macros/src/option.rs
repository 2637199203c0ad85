//! A key that is an option of the `Spec`. A literal is checked here, and any other expression by the library at run time.

use std::time::Duration;

use mongo_locked_spec::{Reentry, Rule, Value, duration};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::{Error, Expr, ExprLit, ExprUnary, Lit, Result, UnOp};

pub struct OptionKey {
    pub name: &'static str,
    /// Where the key is written.
    pub span: Span,
    /// What follows the `=`.
    pub expr: Option<Expr>,
    /// For an expression that is not a literal, this is a stand-in of the right type.
    pub value: Value,
    pub is_known: bool,
}

impl OptionKey {
    pub fn new(name: &'static str, span: Span, rule: &Rule, expr: Option<Expr>) -> Result<Self> {
        let known = match (rule, &expr) {
            (Rule::Reentry, None) => Some(Value::Reentry(Reentry::Enter)),
            (_, None) => Some(Value::Flag(true)),
            (_, Some(expr)) => {
                checked(name, rule, expr).map_err(|message| Error::new_spanned(expr, message))?
            }
        };
        Ok(Self {
            name,
            span,
            expr,
            is_known: known.is_some(),
            value: known.unwrap_or_else(|| rule.stand_in()),
        })
    }

    /// The value, if it is a literal text.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) if self.is_known => Some(text),
            _ => None,
        }
    }

    /// The option as a field of a `Spec`. `private` is the path of the library's hidden module.
    pub fn expand(&self, private: &TokenStream) -> TokenStream {
        let (name, expr) = (Ident::new(self.name, Span::call_site()), &self.expr);
        let some = quote!(::core::option::Option::Some);
        match &self.value {
            Value::Flag(flag) => quote!(#name: #flag),
            Value::Reentry(Reentry::Wait) => quote!(#name: #private::Reentry::Wait),
            Value::Reentry(_) => quote!(#name: #private::Reentry::Enter),
            Value::Text(_) => quote!(#name: #some(::std::string::ToString::to_string(&(#expr)))),
            Value::Duration(time) if self.is_known => {
                let (seconds, nanoseconds) = (time.as_secs(), time.subsec_nanos());
                quote!(#name: #some(::core::time::Duration::new(#seconds, #nanoseconds)))
            }
            Value::Duration(_) | Value::Count(_) => quote!(#name: #some(#expr)),
        }
    }
}

/// The value of an expression, or `None` if only the running program can know it.
type Reading = std::result::Result<Option<Value>, String>;

fn checked(name: &'static str, rule: &Rule, expr: &Expr) -> Reading {
    let checked = read(name, rule, expr).and_then(|value| {
        value.iter().try_for_each(|value| rule.check(name, value)).map_err(|invalid| invalid.message)?;
        Ok(value)
    });
    match rule {
        Rule::DurationOrForever(_) => {
            checked.map_err(|message| format!("{message}; or write `{name} = forever`"))
        }
        _ => checked,
    }
}

fn read(name: &str, rule: &Rule, expr: &Expr) -> Reading {
    let literal = match (rule, ungrouped(expr)) {
        (Rule::Reentry, _) if is_word(expr, "wait") => return Ok(Some(Value::Reentry(Reentry::Wait))),
        (Rule::DurationOrForever(_), _) if is_word(expr, "forever") => {
            return Ok(Some(Value::Duration(Duration::MAX)));
        }
        (_, Expr::Lit(ExprLit { lit, .. })) => Some(lit),
        (Rule::Reentry, _) | (_, Expr::Unary(ExprUnary { op: UnOp::Neg(_), .. })) => None,
        _ => return Ok(None),
    };
    let value = match (rule, literal) {
        (Rule::Duration(_) | Rule::DurationOrForever(_), Some(Lit::Str(text))) => {
            Some(Value::Duration(duration::parse_or_seconds(&text.value())?))
        }
        (Rule::Duration(_) | Rule::DurationOrForever(_), Some(Lit::Int(seconds)))
            if seconds.suffix().is_empty() =>
        {
            Some(Value::Duration(duration::parse_or_seconds(seconds.base10_digits())?))
        }
        (Rule::Count(_), Some(Lit::Int(count))) => count.base10_parse().ok().map(Value::Count),
        (Rule::Text | Rule::Label | Rule::Rate, Some(Lit::Str(text))) => Some(Value::Text(text.value())),
        _ => None,
    };
    let forms = match rule {
        Rule::Duration(_) | Rule::DurationOrForever(_) => {
            "whole seconds such as `60`, text such as `\"1.5s\"`, or a `Duration`"
        }
        Rule::Count(_) => "a count, such as `3`",
        Rule::Text | Rule::Label => "text, in quotes",
        Rule::Rate => "text such as `\"100/min\"`",
        Rule::Reentry => "no value, or `wait`",
        Rule::Flag => "no value",
    };
    value.map(Some).ok_or_else(|| format!("`{name}` takes {forms}"))
}

/// Looks through the invisible group that `macro_rules!` puts around a fragment.
pub fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungrouped(&group.expr),
        _ => expr,
    }
}

/// Whether the expression is this word, bare or in quotes.
pub fn is_word(expr: &Expr, word: &str) -> bool {
    match ungrouped(expr) {
        Expr::Path(path) => path.path.is_ident(word),
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => text.value().trim().eq_ignore_ascii_case(word),
        _ => false,
    }
}
