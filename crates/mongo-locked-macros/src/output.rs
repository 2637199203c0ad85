//! What the syntax of a return type shows: the type of the body's value, and the types inside that.

use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{
    GenericArgument, Generics, PathArguments, PathSegment, Token, TraitBound, Type, TypeParamBound,
    parse_quote,
};

use crate::function::Shape;

type Bounds = Punctuated<TypeParamBound, Token![+]>;

/// An `impl Trait` cannot be written in an expression, so a future or a stream is recognized by the name of its trait.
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

/// The type of the body's value, if the signature shows it. For a body that is an async block, it is the future's output.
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

/// The `T` in `impl Future<Output = T>`, as it can be written in an expression.
pub fn of_opaque_future(output: &Type) -> Option<Type> {
    match output {
        Type::Group(group) => of_opaque_future(&group.elem),
        Type::ImplTrait(_) => value_of(output, Shape::AsyncBlock).map(|value| InExpression::of(value).0),
        _ => None,
    }
}

/// The types that the library is to examine for a future or a stream. It sees through aliases and the standard
/// containers, but only the syntax shows what is inside an `impl Trait` or another generic type.
pub fn parts(output: &Type, shape: Shape, generics: &Generics) -> Vec<Type> {
    let mut parts = Parts { generics, found: Vec::new() };
    match value_of(output, shape) {
        Some(value) => parts.add(value),
        None => parts.add(&parse_quote!(<#output as ::core::future::Future>::Output)),
    }
    parts.found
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
            Type::Tuple(tuple) => return tuple.elems.iter().for_each(|element| self.add(element)),
            Type::Array(array) => return self.add(&array.elem),
            Type::Slice(slice) => return self.add(&slice.elem),
            Type::ImplTrait(opaque) if is_lazy(&opaque.bounds) => return self.add_a_future(),
            // These mention a type, but hold no value of it that the caller could poll.
            _ if is_one_of(ty, &["PhantomData", "Sender", "SyncSender", "UnboundedSender"]) => return,
            Type::Path(_) | Type::ImplTrait(_) | Type::TraitObject(_) => {}
            // The caller cannot poll what is behind a reference or a function pointer either.
            _ => return,
        }
        for argument in arguments(ty) {
            match argument {
                GenericArgument::Type(inner) if matches!(ty, Type::Path(_)) && self.is_type(inner) => {
                    self.add(inner);
                }
                GenericArgument::AssocType(item) if item.ident == "Item" => self.add(&item.ty),
                GenericArgument::Constraint(item) if item.ident == "Item" && is_lazy(&item.bounds) => {
                    self.add_a_future();
                }
                _ => {}
            }
        }
        if let (ty, InExpression { is_exact: true }) = InExpression::of(ty) {
            self.found.push(ty);
        }
    }

    /// Adds a stand-in for a future or a stream whose type cannot be written.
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

/// Leaves out the traits that have a `for<'a>`, since that lifetime does not exist in the function's body.
fn traits(bounds: &Bounds) -> impl Iterator<Item = &PathSegment> {
    bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(TraitBound { lifetimes: None, path, .. }) => path.segments.last(),
        _ => None,
    })
}

/// Rewrites a type for use in an expression, with `_` for what only a signature may say.
struct InExpression {
    /// Whether the result is certain to be the same type, with nothing left to infer.
    is_exact: bool,
}

impl InExpression {
    fn of(ty: &Type) -> (Type, Self) {
        let (mut ty, mut rewrite) = (ty.clone(), Self { is_exact: true });
        rewrite.visit_type_mut(&mut ty);
        (ty, rewrite)
    }
}

impl VisitMut for InExpression {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        if matches!(ty, Type::ImplTrait(_) | Type::Never(_)) {
            *ty = parse_quote!(_);
        }
        self.is_exact &= !matches!(ty, Type::Infer(_) | Type::Macro(_) | Type::Verbatim(_));
        visit_mut::visit_type_mut(self, ty);
    }

    /// An item inside an array's length must not be defined twice.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {
        self.is_exact = false;
    }
}
