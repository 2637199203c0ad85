//! The parameters: the keys may read them, and then the body owns them, so that they drop before the release.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, Expr, FnArg, Local, Pat, Signature, Stmt, parse_quote};

#[derive(Default)]
pub struct Parameters {
    /// Every variable that the keys can see.
    pub variables: Vec<Ident>,
    /// A pattern with `_`, `..` or `ref` is matched inside the body. These statements lend its variables to the keys.
    pub lend: TokenStream,
    /// Statements that make a `move` closure capture every parameter whole.
    pub capture: TokenStream,
    /// Statements that match those patterns in the body.
    pub unpack: TokenStream,
}

impl Parameters {
    /// For a function whose whole body moves under the lock.
    pub fn moved(signature: &mut Signature) -> Self {
        let mut parameters = Self::default();
        for (index, input) in signature.inputs.iter_mut().enumerate() {
            let (attributes, mut owners) = variables(input);
            parameters.variables.extend(owners.clone());
            // What a pattern leaves unbound cannot be captured, so the body gets the whole argument.
            if let FnArg::Typed(input) = input
                && Bindings::of(&input.pat).is_partial
            {
                let whole = format_ident!("__argument{index}", span = Span::mixed_site());
                let pattern = std::mem::replace(&mut *input.pat, parse_quote!(mut #whole));
                if !owners.is_empty() {
                    parameters.lend(&attributes, &pattern, &whole);
                    let mentions = mention(&attributes, &owners);
                    parameters.unpack.extend(quote!(#(#attributes)* let #pattern = #whole; #mentions));
                }
                owners = vec![whole];
            }
            // Parameters drop from last to first, but captures in the order of their first mention, so this reverses them.
            let (mentions, earlier) = (mention(&attributes, &owners), &parameters.capture);
            parameters.capture = quote!(#mentions #earlier);
        }
        parameters
    }

    /// For a function that returns an async block, which captures what its author chose.
    pub fn left(signature: &Signature, block: &mut Block) -> Self {
        let variables = signature.inputs.iter().flat_map(|input| variables(input).1).collect();
        let mut parameters = Self { variables, ..Self::default() };
        if signature.generics.lifetimes().any(|parameter| parameter.lifetime.ident == "async_trait") {
            AsyncTrait(&mut parameters).visit_block_mut(block);
        }
        parameters
    }

    fn lend(&mut self, attributes: &[Attribute], pattern: &Pat, whole: &Ident) {
        let mut pattern = pattern.clone();
        ByReference.visit_pat_mut(&mut pattern);
        let mentions = mention(attributes, &Bindings::of(&pattern).variables);
        self.lend.extend(quote!(#(#attributes)* let #pattern = &#whole; #mentions));
    }
}

/// `#[async_trait]` binds each parameter again inside its block, and a pattern as `let pattern = { ...; __arg1 }`.
struct AsyncTrait<'a>(&'a mut Parameters);

impl VisitMut for AsyncTrait<'_> {
    fn visit_local_mut(&mut self, local: &mut Local) {
        // Another attribute, such as `#[instrument]`, may have nested those bindings in a block of its own.
        visit_mut::visit_local_mut(self, local);
        let value = match local.init.as_ref().map(|init| &*init.expr) {
            Some(Expr::Block(value)) => match value.block.stmts.last() {
                Some(Stmt::Expr(last, None)) => Some(last),
                _ => None,
            },
            value => value,
        };
        let Some(Expr::Path(value)) = value else { return };
        let Some(whole) = value.path.get_ident().filter(|name| self.0.variables.contains(name)) else {
            return;
        };
        if whole.to_string().starts_with("__arg") && !matches!(local.pat, Pat::Ident(_)) {
            self.0.variables.extend(Bindings::of(&local.pat).variables);
            self.0.lend(&conditions(&local.attrs), &local.pat, whole);
        }
        // A parameter may be there only for the lock's name.
        local.attrs.push(parse_quote!(#[allow(unused_variables)]));
    }
}

fn variables(input: &FnArg) -> (Vec<Attribute>, Vec<Ident>) {
    match input {
        FnArg::Receiver(receiver) => (conditions(&receiver.attrs), vec![receiver.self_token.into()]),
        FnArg::Typed(input) => (conditions(&input.attrs), Bindings::of(&input.pat).variables),
    }
}

/// The `#[cfg]` attributes, which every statement about a parameter has to repeat.
fn conditions(attributes: &[Attribute]) -> Vec<Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).cloned().collect()
}

/// Statements that borrow each variable whole, so that a `move` closure captures all of it and it counts as used.
fn mention(attributes: &[Attribute], variables: &[Ident]) -> TokenStream {
    let mention = |variable: &Ident| {
        let underscore = variable.to_string().starts_with('_');
        let allow = underscore.then(|| quote!(#[allow(clippy::used_underscore_binding)]));
        quote!(#(#attributes)* #allow let _ = &#variable;)
    };
    variables.iter().rev().map(mention).collect()
}

#[derive(Default)]
struct Bindings {
    variables: Vec<Ident>,
    /// Whether the variables may own less than the whole value.
    is_partial: bool,
}

impl Bindings {
    fn of(pattern: &Pat) -> Self {
        let mut bindings = Self::default();
        bindings.visit_pat_mut(&mut pattern.clone());
        bindings
    }
}

impl VisitMut for Bindings {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        match pattern {
            // A capitalized word is taken for a unit struct, such as `PhantomData`, which binds nothing.
            Pat::Ident(unit) if unit.ident.to_string().starts_with(char::is_uppercase) => {
                self.is_partial = true;
            }
            Pat::Ident(binding) => {
                self.is_partial |= binding.by_ref.is_some();
                if !self.variables.contains(&binding.ident) {
                    self.variables.push(binding.ident.clone());
                }
            }
            Pat::Struct(fields) => self.is_partial |= fields.rest.is_some(),
            Pat::Tuple(_) | Pat::TupleStruct(_) | Pat::Slice(_) | Pat::Paren(_) | Pat::Reference(_) => {}
            _ => self.is_partial = true,
        }
        visit_mut::visit_pat_mut(self, pattern);
    }
}

/// Strips what a pattern may not say when it is matched against a reference.
struct ByReference;

impl VisitMut for ByReference {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        while let Pat::Reference(reference) = pattern {
            *pattern = (*reference.pat).clone();
        }
        if let Pat::Ident(binding) = pattern {
            (binding.by_ref, binding.mutability) = (None, None);
        }
        visit_mut::visit_pat_mut(self, pattern);
    }
}
