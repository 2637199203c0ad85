//! The types inside a return type, for the core to search for work that would be done after the release.

use proc_macro2::TokenStream;
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{
    GenericArgument, Generics, PathArguments, PathSegment, TraitBound, Type, TypeParamBound, parse_quote,
};

use crate::function::Shape;

/// The traits of values that work when they are polled. An `impl Trait` has no name, so these are known by theirs.
const LAZY_TRAITS: [&str; 7] =
    ["Future", "IntoFuture", "TryFuture", "FusedFuture", "Stream", "TryStream", "FusedStream"];

/// The types to examine, innermost first. Each can be written in an expression, and leaves nothing to infer.
pub fn parts(output: &Type, shape: Shape, generics: &Generics) -> Vec<Type> {
    let mut parts = Parts { generics, found: Vec::new() };
    match (shape, output_of(output)) {
        (Shape::Sync | Shape::Async, _) => parts.add(output),
        // The returned future itself holds the lock.
        (Shape::AsyncBlock, Some(value)) => parts.add(value),
        (Shape::AsyncBlock, None) if has_name(output) => {
            parts.add(&parse_quote!(<#output as ::core::future::Future>::Output));
        }
        (Shape::AsyncBlock, None) => {}
    }
    parts.found
}

/// `timing` is the answer of that probe, and `escape` the path of the core's module.
pub fn search(parts: &[Type], timing: &TokenStream, escape: &TokenStream) -> TokenStream {
    let list = parts.iter().rfold(quote!(#escape::End), |rest, part| quote!(#escape::Next<#part, #rest>));
    let state = proc_macro2::Ident::new("__search", proc_macro2::Span::mixed_site());
    // A part takes a step, and another in each container around it. The rest are for what aliases hide.
    let steps = vec![quote!(let #state = (&&&&&&#state).examine_next();); 3 * parts.len() + 12];
    quote!({
        use #escape::Search as _;
        let #state = #escape::Timing::search_in::<#list>(#timing);
        #(#steps)*
        #state
    })
}

struct Parts<'a> {
    generics: &'a Generics,
    found: Vec<Type>,
}

impl Parts<'_> {
    fn add(&mut self, ty: &Type) {
        match ty {
            Type::Group(group) => return self.add(&group.elem),
            Type::Paren(inner) => return self.add(&inner.elem),
            Type::Tuple(tuple) => tuple.elems.iter().for_each(|element| self.add(element)),
            Type::Array(array) => self.add(&array.elem),
            Type::Slice(slice) => self.add(&slice.elem),
            Type::ImplTrait(_)
                if traits(ty).any(|name| LAZY_TRAITS.iter().any(|lazy| name.ident == lazy)) =>
            {
                self.found.push(parse_quote!(::core::future::Ready<()>));
            }
            Type::Path(_) | Type::ImplTrait(_) | Type::TraitObject(_) => {
                for argument in arguments(ty) {
                    match argument {
                        GenericArgument::Type(inner)
                            if matches!(ty, Type::Path(_)) && self.is_type(inner) =>
                        {
                            self.add(inner);
                        }
                        GenericArgument::AssocType(item) if item.ident == "Item" => self.add(&item.ty),
                        _ => {}
                    }
                }
            }
            // Such as a reference, whose target is not the caller's to drive.
            _ => return,
        }
        if has_name(ty) {
            self.found.push(ty.clone());
        }
    }

    /// The `N` in `Buffer<N>` may be a constant, and only its spelling tells.
    fn is_type(&self, argument: &Type) -> bool {
        match argument {
            Type::Group(group) => self.is_type(&group.elem),
            Type::Path(path) => path.path.get_ident().is_none_or(|name| {
                let text = name.to_string();
                let is_camel_case = text.starts_with(char::is_uppercase) && text.contains(char::is_lowercase);
                self.generics.type_params().any(|parameter| parameter.ident == *name)
                    || (is_camel_case
                        && self.generics.const_params().all(|parameter| parameter.ident != *name))
            }),
            _ => true,
        }
    }
}

/// The `T` in `impl Future<Output = T>` or `Pin<Box<dyn Future<Output = T>>>`.
fn output_of(ty: &Type) -> Option<&Type> {
    match ty {
        Type::Group(group) => output_of(&group.elem),
        _ => arguments(ty).find_map(|argument| match argument {
            GenericArgument::AssocType(output) if output.ident == "Output" => Some(&output.ty),
            GenericArgument::Type(inner) if is_pointer(ty) => output_of(inner),
            _ => None,
        }),
    }
}

fn is_pointer(ty: &Type) -> bool {
    let Type::Path(path) = ty else { return false };
    path.path.segments.last().is_some_and(|name| name.ident == "Pin" || name.ident == "Box")
}

/// What is in the angle brackets of a type, or of the traits of an `impl` or a `dyn`.
fn arguments(ty: &Type) -> impl Iterator<Item = &GenericArgument> {
    let own = match ty {
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    };
    let lists = own.into_iter().chain(traits(ty)).filter_map(|name| match &name.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    });
    lists.flatten()
}

/// Without those that have a `for<'a>`, whose lifetimes mean nothing in the function's body.
fn traits(ty: &Type) -> impl Iterator<Item = &PathSegment> {
    let bounds = match ty {
        Type::ImplTrait(opaque) => Some(&opaque.bounds),
        Type::TraitObject(object) => Some(&object.bounds),
        _ => None,
    };
    bounds.into_iter().flatten().filter_map(|bound| match bound {
        TypeParamBound::Trait(TraitBound { lifetimes: None, path, .. }) => path.segments.last(),
        _ => None,
    })
}

/// Whether the type can be written outside a signature.
fn has_name(ty: &Type) -> bool {
    struct HasName(bool);

    impl VisitMut for HasName {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            self.0 &= !matches!(
                ty,
                Type::ImplTrait(_) | Type::Never(_) | Type::Macro(_) | Type::Infer(_) | Type::Verbatim(_)
            );
            visit_mut::visit_type_mut(self, ty);
        }
    }

    let mut has_name = HasName(true);
    has_name.visit_type_mut(&mut ty.clone());
    has_name.0
}
