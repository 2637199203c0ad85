//! The lock's name: a template over the parameters, or any expression. A list of those names several locks.

use mongo_locked_spec::limits::{check_count, check_text};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Lit, LitStr, Member, Result};

use crate::option::ungrouped;

pub const WRITE_A_LIST: &str = "for several locks, write one list: `#[mongo_locked([\"a\", \"b\"])]`";

/// The attribute's first argument.
pub struct Names {
    each: Vec<Expr>,
    pub is_list: bool,
}

impl Names {
    pub fn new(argument: Expr) -> Result<Self> {
        match ungrouped(&argument) {
            Expr::Array(list) => {
                check_count(list.elems.len()).map_err(|invalid| Error::new_spanned(list, invalid.message))?;
                Ok(Self { each: list.elems.iter().cloned().collect(), is_list: true })
            }
            Expr::Reference(list) if matches!(ungrouped(&list.expr), Expr::Array(_)) => {
                Self::new((*list.expr).clone())
            }
            _ => Ok(Self { each: vec![argument], is_list: false }),
        }
    }

    /// The fields `names` and `mistake` of the `Invocation`. `private` is the path of the library's hidden module.
    pub fn expand(&self, variables: &[Ident], private: &TokenStream) -> Result<TokenStream> {
        let expand = |name: &Expr| match ungrouped(name) {
            Expr::Lit(ExprLit { lit: Lit::Str(literal), .. }) => Template { literal, variables }.expand(),
            _ => Ok(text_of(name, private)),
        };
        let names = self.each.iter().map(expand).collect::<Result<Vec<_>>>()?;
        let constants: Vec<_> =
            self.each.iter().filter(|name| is_constant(name)).map(|name| text_of(name, private)).collect();
        let parameters = variables.iter().map(|name| name.unraw().to_string());
        let mistake = if constants.is_empty() || variables.is_empty() {
            quote!(::core::option::Option::None)
        } else {
            quote!(#private::unfilled_template(&[#(#constants),*], &[#(#parameters),*]))
        };
        Ok(quote!(names: ::std::vec![#(#names),*], mistake: #mistake,))
    }
}

fn text_of(name: &Expr, private: &TokenStream) -> TokenStream {
    let reference = quote_spanned!(Span::call_site().located_at(name.span())=> &(#name));
    quote!(#private::probes::LockName::text(#reference))
}

fn is_constant(name: &Expr) -> bool {
    match ungrouped(name) {
        Expr::Path(path) => {
            path.path.segments.last().is_some_and(|last| is_upper_case(&last.ident.to_string()))
        }
        Expr::Macro(call) => call.mac.path.is_ident("concat"),
        _ => false,
    }
}

/// The macro cannot resolve a name, so it takes one in upper case for a constant.
fn is_upper_case(name: &str) -> bool {
    name.starts_with(char::is_uppercase) && !name.contains(char::is_lowercase)
}

struct Template<'a> {
    literal: &'a LitStr,
    variables: &'a [Ident],
}

impl Template<'_> {
    fn expand(&self) -> Result<TokenStream> {
        let text = self.literal.value();
        let (mut format, mut arguments, mut fixed) = (String::new(), Vec::new(), String::new());
        let mut rest = text.as_str();
        while let Some(next) = rest.chars().next() {
            let is_brace = matches!(next, '{' | '}');
            let is_doubled = is_brace && rest[1..].starts_with(next);
            if !is_brace || is_doubled {
                let (taken, after) = rest.split_at(if is_doubled { 2 } else { next.len_utf8() });
                format.push_str(taken);
                fixed.push(next);
                rest = after;
                continue;
            }
            let (placeholder, after) =
                rest.strip_prefix('{').and_then(|inside| inside.split_once('}')).ok_or_else(|| {
                    self.error(format!("unmatched `{next}`; write `{next}{next}` for the character itself"))
                })?;
            let (place, style) = placeholder.split_at(placeholder.find(':').unwrap_or(placeholder.len()));
            arguments.push(self.place(place.trim())?);
            format.extend(["{", style, "}"]);
            rest = after;
        }
        // A name that is all placeholders has no length until the call.
        if arguments.is_empty() || !fixed.is_empty() {
            check_text("name", &fixed).map_err(|invalid| self.error(invalid.message))?;
        }
        let format = LitStr::new(&format, self.literal.span());
        Ok(quote!(::std::format!(#format #(, #arguments)*)))
    }

    /// Turns a placeholder such as `order.lines.0` into an expression.
    fn place(&self, place: &str) -> Result<TokenStream> {
        let span = self.literal.span();
        let mut parts = place.split('.');
        let root = parts.next().and_then(|root| self.root(root)).ok_or_else(|| self.unknown(place))?;
        let field = |part: &str| {
            let parse = |text: &str| LitStr::new(text, span).parse::<Member>();
            parse(part).or_else(|_| parse(&format!("r#{part}"))).map_err(|_| {
                self.error(format!(
                    "`{{{place}}}` is more than a parameter and its fields; write the name as `format!(...)`"
                ))
            })
        };
        let fields = parts.map(field).collect::<Result<Vec<_>>>()?;
        Ok(quote!(#root #(.#fields)*))
    }

    fn root(&self, name: &str) -> Option<TokenStream> {
        let span = self.literal.span();
        let name = name.trim_start_matches("r#");
        if let Some(variable) = self.variables.iter().find(|variable| variable.unraw() == name) {
            // Inside `macro_rules!`, hygiene hides the parameter from any identifier that lacks its span.
            let mut variable = variable.clone();
            variable.set_span(variable.span().located_at(span));
            return Some(variable.into_token_stream());
        }
        let constant = is_upper_case(name).then(|| LitStr::new(name, span).parse::<Ident>().ok());
        constant.flatten().map(ToTokens::into_token_stream)
    }

    fn unknown(&self, place: &str) -> Error {
        let names = self.variables.iter().map(|variable| variable.unraw().to_string());
        let choices: Vec<_> =
            names.filter(|name| !name.starts_with("__")).map(|name| format!("`{{{name}}}`")).collect();
        let advice = if choices.is_empty() {
            "this function has no parameters; write `{{` and `}}` for braces".to_owned()
        } else {
            format!("write {}, or a field of one", choices.join(" or "))
        };
        self.error(format!("unknown placeholder `{{{place}}}`; {advice}"))
    }

    fn error(&self, message: String) -> Error {
        Error::new(self.literal.span(), message)
    }
}
