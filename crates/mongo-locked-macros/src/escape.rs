//! The types inside a return type, for the core to search for work that would be done after the release.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{
    GenericArgument, Generics, PathArguments, PathSegment, TraitBound, Type, TypeParamBound, parse_quote,
};

use crate::function::Shape;

type Bounds = syn::punctuated::Punctuated<TypeParamBound, syn::Token![+]>;

/// The traits of values that work when they are polled. An `impl Trait` has no name, so these are known by theirs.
const LAZY_TRAITS: [&str; 11] = [
    "Future",
    "FutureExt",
    "IntoFuture",
    "TryFuture",
    "TryFutureExt",
    "FusedFuture",
    "Stream",
    "StreamExt",
    "TryStream",
    "TryStreamExt",
    "FusedStream",
];

/// The types to examine, innermost first. Each can be written in an expression, and leaves nothing to infer.
pub fn parts(output: &Type, shape: Shape, generics: &Generics) -> Vec<Type> {
    let mut parts = Parts { generics, found: Vec::new() };
    match value_of(output, shape) {
        Some(value) => parts.add(value),
        None if has_name(output) => parts.add(&parse_quote!(<#output as ::core::future::Future>::Output)),
        None => {}
    }
    parts.found
}

/// An expression for the outcome of the search. `escape` is the path of the core's module.
pub fn search(parts: &[Type], escape: &TokenStream) -> TokenStream {
    let list = parts.iter().rfold(quote!(#escape::End), |rest, part| quote!(#escape::Next<#part, #rest>));
    let state = Ident::new("__search", Span::mixed_site());
    // A part takes a step, and another in each container around it. The rest are for what aliases hide.
    let steps = vec![quote!(let #state = (&&&&&&#state).examine_next();); 3 * parts.len() + 24];
    quote!(if false {
        use #escape::Search as _;
        #escape::diverge();
        let #state = <#list as ::core::default::Default>::default();
        #(#steps)*
        #escape::Stop::outcome(#state)
    } else {
        ::core::default::Default::default()
    })
}

/// The type of the body's value, where the signature shows it. A future that is the whole body holds the lock itself.
pub fn value_of(output: &Type, shape: Shape) -> Option<&Type> {
    match output {
        Type::Group(group) => value_of(&group.elem, shape),
        _ if shape != Shape::AsyncBlock => Some(output),
        _ => arguments(output).find_map(|argument| match argument {
            GenericArgument::AssocType(value) if value.ident == "Output" => Some(&value.ty),
            GenericArgument::Type(value) if is_one_of(output, &["BoxFuture", "LocalBoxFuture"]) => {
                Some(value)
            }
            GenericArgument::Type(inner) if is_one_of(output, &["Pin", "Box"]) => value_of(inner, shape),
            _ => None,
        }),
    }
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
            Type::ImplTrait(opaque) if is_lazy(&opaque.bounds) => self.add_a_future(),
            // These name a type, and hold no value of it that their owner could drive.
            Type::Path(_) if is_one_of(ty, &["PhantomData", "Sender", "SyncSender", "UnboundedSender"]) => {
                return;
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
                        GenericArgument::Constraint(item)
                            if item.ident == "Item" && is_lazy(&item.bounds) =>
                        {
                            self.add_a_future();
                        }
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

    /// Stands in for one that has no name.
    fn add_a_future(&mut self) {
        self.found.push(parse_quote!(::core::future::Ready<()>));
    }

    /// The `N` in `Buffer<N>` may be a constant, and to write that as a type would break the function. So a lone word
    /// counts only if it is the function's own type parameter, or is named like `EventStream`.
    fn is_type(&self, argument: &Type) -> bool {
        match argument {
            Type::Group(group) => self.is_type(&group.elem),
            Type::Path(path) => path.path.get_ident().is_none_or(|name| {
                self.generics.type_params().any(|parameter| parameter.ident == *name)
                    || ["Future", "Stream"].iter().any(|ending| name.to_string().ends_with(ending))
            }),
            _ => true,
        }
    }
}

fn is_one_of(ty: &Type, names: &[&str]) -> bool {
    let Type::Path(path) = ty else { return false };
    path.path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

fn is_lazy(bounds: &Bounds) -> bool {
    traits(bounds).any(|name| LAZY_TRAITS.iter().any(|lazy| name.ident == lazy))
}

/// What is in the angle brackets of a type, or of the traits of an `impl` or a `dyn`.
fn arguments(ty: &Type) -> impl Iterator<Item = &GenericArgument> {
    let names: Vec<&PathSegment> = match ty {
        Type::Path(path) => path.path.segments.last().into_iter().collect(),
        Type::ImplTrait(opaque) => traits(&opaque.bounds).collect(),
        Type::TraitObject(object) => traits(&object.bounds).collect(),
        _ => Vec::new(),
    };
    let lists = names.into_iter().filter_map(|name| match &name.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    });
    lists.flatten()
}

/// Without those that have a `for<'a>`, whose lifetimes mean nothing in the function's body.
fn traits(bounds: &Bounds) -> impl Iterator<Item = &PathSegment> {
    bounds.iter().filter_map(|bound| match bound {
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

        /// An item inside an array's length must not be defined twice.
        fn visit_item_mut(&mut self, _: &mut syn::Item) {
            self.0 = false;
        }
    }

    let mut has_name = HasName(true);
    has_name.visit_type_mut(&mut ty.clone());
    has_name.0
}
