//! The expansion: evaluate the keys, then make one call to the library with the body as a closure.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ItemFn, Result, ReturnType, Stmt, Type};

use crate::function::{Function, Shape, async_block, stacked_attribute};
use crate::keys::Keys;
use crate::name::WRITE_A_LIST;
use crate::output;
use crate::parameters::Parameters;

pub fn expand(keys: &Keys, Function { mut item, shape }: Function) -> Result<TokenStream> {
    let expansion = Expansion::new(keys, &item, shape);
    let statements = match shape {
        Shape::AsyncBlock => expansion.around_async_block(&mut item)?,
        Shape::Sync | Shape::Async => expansion.around_body(&mut item)?,
    };
    let (warning, verdict) = (stacked_attribute(&item).map(warn_of_stacking), expansion.examine_parts());
    item.block.stmts = vec![Stmt::Expr(Expr::Verbatim(quote!(#warning #verdict #statements)), None)];
    Ok(item.into_token_stream())
}

/// A deprecated item is the only way for a macro to warn on stable Rust.
fn warn_of_stacking(attribute: &Ident) -> TokenStream {
    let note = format!(
        "stacked attributes deadlock if another call takes the locks in the other order; {WRITE_A_LIST}"
    );
    let name = Ident::new("STACKED_LOCKS", attribute.span());
    quote!({ #[deprecated(note = #note)] const #name: u8 = 0; let _ = #name; })
}

struct Expansion<'a> {
    keys: &'a Keys,
    shape: Shape,
    /// The path of the library's hidden module.
    private: TokenStream,
    /// The span for errors about the return type.
    output: Span,
    /// The types in which to look for work that escapes the lock.
    parts: Vec<Type>,
    /// Whether the body's value is behind an `impl Trait`.
    is_opaque: bool,
    /// Variables that the user's code cannot see.
    call: Ident,
    returns: Ident,
    verdict: Ident,
}

impl<'a> Expansion<'a> {
    fn new(keys: &'a Keys, item: &ItemFn, shape: Shape) -> Self {
        let (output, parts, value) = match &item.sig.output {
            ReturnType::Default => (item.sig.ident.span(), Vec::new(), None),
            ReturnType::Type(_, output) => (
                output.span(),
                output::parts(output, shape, &item.sig.generics),
                output::value_of(output, shape),
            ),
        };
        let krate = &keys.krate;
        Self {
            keys,
            shape,
            private: quote!(#krate::__private),
            output: Span::mixed_site().located_at(output),
            parts,
            is_opaque: matches!(value, Some(Type::ImplTrait(_))),
            call: Ident::new("__call", Span::mixed_site()),
            returns: Ident::new("__returns", Span::mixed_site()),
            verdict: Ident::new("__verdict", Span::mixed_site()),
        }
    }

    fn around_body(&self, item: &mut ItemFn) -> Result<TokenStream> {
        let parameters = Parameters::moved(&mut item.sig);
        let (returns, block) = (&self.returns, &item.block);
        let Parameters { capture, unpack, .. } = &parameters;
        let asyncness = (self.shape == Shape::Async).then(|| quote!(async move));
        // The branch that never runs gives the body its return type, for `?` and for coercions.
        let body = quote!(#asyncness {
            #[allow(unreachable_code, clippy::diverging_sub_expression)]
            if false { #capture return #returns.value(); }
            #unpack
            #[allow(unused_braces)]
            #block
        });
        let (infer, prepare, run) = (self.infer(), self.prepare(&parameters)?, self.run(&body));
        Ok(quote!(#infer #prepare #run))
    }

    /// The keys are evaluated outside the block, so that the future borrows no more than it would without the attribute.
    fn around_async_block(&self, item: &mut ItemFn) -> Result<TokenStream> {
        let (private, returns, signature) = (&self.private, &self.returns, item.sig.clone());
        let named = match &signature.output {
            ReturnType::Type(_, output) => output::of_opaque_future(output),
            ReturnType::Default => None,
        };
        let infer = named.map_or_else(
            || [self.infer(), quote!(let #returns = #returns.output();)].into_iter().collect(),
            |output| quote!(let #returns = #private::Returns::<#output>::INFERRED;),
        );
        let mut prepare = TokenStream::new();
        if let Some(expr) = async_block(item)
            && let Expr::Async(original) = expr
        {
            prepare = self.prepare(&Parameters::left(&signature, &mut original.block))?;
            let block = &original.block;
            let run = self.run(&quote!(async move {
                if false { return #returns.value(); }
                #[allow(unused_braces)]
                #block
            }));
            *expr = Expr::Verbatim(quote!(async move { #run }));
        }
        let (last, items) = (item.block.stmts.pop(), &item.block.stmts);
        // In a block, so that the items cannot hide the names in the return type.
        Ok(quote!(#infer { #(#items)* #prepare #last }))
    }

    /// Declares a variable whose type stands for the function's return type.
    fn infer(&self) -> TokenStream {
        let Self { private, returns, .. } = self;
        quote! {
            let #returns = #private::Returns::INFERRED;
            #[allow(unreachable_code, clippy::diverging_sub_expression)]
            if false { return #returns.value(); }
        }
    }

    /// Evaluates the name and the keys. That is a statement of its own, so that none of their temporaries lives across an
    /// `await`.
    fn prepare(&self, Parameters { variables, lend, .. }: &Parameters) -> Result<TokenStream> {
        let Self { private, call, keys: Keys { names, options, locks, lease, cancel, krate, .. }, .. } = self;
        if let Some(lease) = lease.as_ref().filter(|lease| variables.contains(lease)) {
            return Err(Error::new(
                lease.span(),
                format!("`{lease}` is a parameter; give the lease another name"),
            ));
        }
        let names = names.expand(variables, private)?;
        let locks = locks.as_ref().map_or(quote!(None), |locks| {
            let locks = quote_spanned!(Span::call_site().located_at(locks.span())=> &(#locks));
            quote!(Some(<#krate::Locks as ::core::clone::Clone>::clone(#locks)))
        });
        let (options, cancel) = (options.iter().map(|option| option.expand(private)), cancel.is_some());
        Ok(quote! {
            let #call = {
                #lend
                #private::Invocation {
                    #names
                    locks: ::core::option::Option::#locks,
                    spec: #private::Spec { #(#options,)* ..::core::default::Default::default() },
                    cancel_on_loss: #cancel,
                }
            };
        })
    }

    fn run(&self, body: &TokenStream) -> TokenStream {
        let Self { private, call, returns, .. } = self;
        let lease = self.keys.lease.as_ref().map_or_else(|| quote!(_), ToTokens::to_token_stream);
        let wrapper = if self.keys.names.is_list { quote!(body_of_list) } else { quote!(body) };
        let body = quote!(#private::Invocation::#wrapper(move |#lease| #body));
        let probe = |question| quote!({ use #private::probes::*; (&&#returns).#question() });
        let (check, send_part) = (probe(quote!(failure_check)), probe(quote!(send_part)));
        let run = if self.shape == Shape::Sync {
            quote!(#call.run_blocking(#returns, #body, &#check))
        } else {
            quote!(#call.run(#returns, #body, #check, #send_part).await)
        };
        let (value, error) = (Ident::new("__value", Span::mixed_site()), Ident::new("__error", self.output));
        let fallback = self.fallback(&error);
        quote! {
            match #run {
                ::core::result::Result::Ok(#value) => #value,
                ::core::result::Result::Err(#error) => { #fallback }
            }
        }
    }

    /// Asks whether the types in the signature hold a future or a stream. This comes first in the function, where no item
    /// of the body can hide their names.
    fn examine_parts(&self) -> Option<TokenStream> {
        let Self { private, parts, verdict, .. } = self;
        (!self.keys.allows_escape).then(|| {
            quote! {
                let #verdict = #private::escape::NothingEscapes;
                #(let #verdict = {
                    use #private::escape::{ExamineLazy as _, ExamineOther as _};
                    (&#private::escape::Written::<#parts>::TYPE).examine(#verdict)
                };)*
            }
        })
    }

    /// The path of the hidden module, for a call whose error belongs to the return type.
    fn private_at_output(&self) -> TokenStream {
        let relocate = |mut token: TokenTree| {
            token.set_span(token.span().located_at(self.output));
            token
        };
        self.private.clone().into_iter().map(relocate).collect()
    }

    /// Turns a lock error into a value. Whatever is wrong with the return type is reported here, after the body, since only
    /// then has the compiler inferred what an `impl Trait` hides.
    fn fallback(&self, error: &Ident) -> TokenStream {
        let (Self { returns, verdict, keys, .. }, private) = (self, self.private_at_output());
        let carry = Ident::new(if self.is_opaque { "carry_hidden" } else { "carry" }, self.output);
        let carried = quote_spanned!(self.output=> #private::probes::#carry(#error));
        let value = match &keys.or_else {
            Some(or_else) => quote!(#returns.or_else(#error, #or_else)),
            None if keys.allows_escape => carried,
            None => quote!(#verdict.returned(#carried)),
        };
        if keys.allows_escape {
            return value;
        }
        let last = Ident::new("__last_verdict", self.output);
        quote_spanned! {self.output=>
            let #verdict = {
                use #private::escape::{ExamineLazy as _, ExamineOther as _};
                let #last = (&#returns).examine(#verdict);
                #private::escape::refuse_escape(#last);
                #last
            };
            #value
        }
    }
}
