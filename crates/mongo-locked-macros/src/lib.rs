//! The `#[mongo_locked]` attribute. Use it through the `mongo-locked` crate, which documents it.

mod expand;
mod function;
mod keys;
mod name;
mod option;
mod output;
mod parameters;

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{ItemFn, parse_quote};

use self::function::Function;

// Rustdoc would append a comment here to the manual on the re-export.
#[proc_macro_attribute]
pub fn mongo_locked(keys: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let (keys, item) = (TokenStream::from(keys), TokenStream::from(item));
    lock(keys.clone(), item.clone()).unwrap_or_else(|error| unlocked(&error, keys, &item)).into()
}

fn lock(keys: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let function = Function::parse(item)?;
    let keys = syn::parse2(keys)?;
    function.check(&keys)?;
    expand::expand(&keys, function)
}

/// Emits the error together with the unlocked function, so that its callers give no further errors and editors still see it.
fn unlocked(error: &syn::Error, keys: TokenStream, item: &TokenStream) -> TokenStream {
    let error = error.to_compile_error();
    let Ok(mut function) = syn::parse2::<ItemFn>(item.clone()) else { return quote!(#error #item) };
    // A variable whose value is an error can be used in any way without a further error.
    let lease = lease_name(keys).map_or_else(|| quote!(_), ToTokens::into_token_stream);
    function.block.stmts.insert(0, parse_quote!(let #lease = #error;));
    function.into_token_stream()
}

/// Finds `lease = name` among keys that may not parse.
fn lease_name(keys: TokenStream) -> Option<Ident> {
    keys.into_iter().collect::<Vec<_>>().windows(3).find_map(|tokens| match tokens {
        [TokenTree::Ident(key), TokenTree::Punct(sign), name] if key == "lease" && sign.as_char() == '=' => {
            syn::parse2(name.to_token_stream()).ok()
        }
        _ => None,
    })
}
